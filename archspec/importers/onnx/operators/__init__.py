"""The rules for ONNX's operators, one file a family. `table` has them all."""
