"""The translation rules that PyTorch and ONNX sources share."""
