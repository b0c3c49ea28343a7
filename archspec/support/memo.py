"""Results that several runs share."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Remembers results under keys that callers choose, for arguments that can't be hashed."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def once(self, key: Hashable, job: Callable[..., T], *arguments: Any) -> T:
        """What the job gave the first time that it was asked for with this key."""
        if (job, key) not in self._results:
            self._results[job, key] = job(*arguments)
        result: T = self._results[job, key]
        return result
