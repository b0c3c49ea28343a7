"""The engine behind `optimize=True`: ONNX Runtime sessions, tuned for the inputs that come."""
