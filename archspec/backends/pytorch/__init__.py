"""The PyTorch back end: a graph becomes source, and that same source becomes the live module."""
