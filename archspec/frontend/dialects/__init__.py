"""Layers in Keras's or PyTorch's words, and what they are in ours."""
