"""The operators, and all that is needed to define another."""

from archspec.ops.base import Draw, Op, Reach, Weight
from archspec.ops.imports import Aten, Onnx
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.registry import register
from archspec.ops.shapes import Fault, Shape
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless, function_module
from archspec.ops.types import Type

__all__ = [
    "Aten",
    "Draw",
    "Fault",
    "Helper",
    "Module",
    "Onnx",
    "OnnxSite",
    "Op",
    "Reach",
    "Shape",
    "TorchSite",
    "Type",
    "Unless",
    "Weight",
    "function_module",
    "register",
]
