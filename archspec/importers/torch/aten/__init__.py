"""One small function for each of PyTorch's operators."""
