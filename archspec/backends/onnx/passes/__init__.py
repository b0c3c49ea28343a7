"""Passes from ONNX to ONNX, which make a model faster in ONNX Runtime."""
