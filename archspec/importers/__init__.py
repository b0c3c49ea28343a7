"""PyTorch modules and ONNX files as graphs. Both front ends translate into the same terms."""
