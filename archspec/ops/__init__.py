"""The operators, and all that is needed to define another."""

from archspec.ops.base import Draw, Op, Reach, Weight
from archspec.ops.onnx_site import OnnxSite
from archspec.ops.registry import register
from archspec.ops.shapes import Fault, Shape
from archspec.ops.torch_site import Helper, Module, TorchSite, Unless, function_module

__all__ = [
    "Draw",
    "Fault",
    "Helper",
    "Module",
    "OnnxSite",
    "Op",
    "Reach",
    "Shape",
    "TorchSite",
    "Unless",
    "Weight",
    "function_module",
    "register",
]
