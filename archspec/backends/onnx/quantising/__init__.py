"""Post-training quantisation of an ONNX model to int8. `quantise.py` runs the steps in order."""
