"""The former name of `config_file`."""

from typing import Any

from archspec.importers.formats import config_file
from archspec.importers.formats.config_file import is_config

__all__ = ["is_config", "read_config"]


def read_config(*arguments: Any) -> Any:
    return config_file.read_config(*arguments)[:4]
