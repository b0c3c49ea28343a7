"""From a graph to PyTorch and to ONNX."""
