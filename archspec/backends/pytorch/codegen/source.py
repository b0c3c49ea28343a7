"""The earlier name of `python_file`."""

from archspec.backends.pytorch.codegen.python_file import checksum, is_unedited, torch_source

__all__ = ["checksum", "is_unedited", "torch_source"]
