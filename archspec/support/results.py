"""What a function gives where its command prints JSON."""

from typing import Any


class Result(dict[str, Any]):
    """An object of the JSON. Its keys can be read as attributes too."""

    __slots__ = ()

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]
