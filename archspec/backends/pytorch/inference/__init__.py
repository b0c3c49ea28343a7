"""What runs a module built with `optimize=True`: ONNX Runtime, on convs with less arithmetic."""
