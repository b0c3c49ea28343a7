"""The former name of `onnx_source`."""

from archspec.importers.onnx.onnx_source import OnnxSource

__all__ = ["OnnxSource"]
