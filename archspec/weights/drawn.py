"""Checking whether weights that were drawn at random still have the values that they were given.

A module can't be watched while it trains, so each drawn tensor gets a fingerprint when it is built.
Whoever takes the weights later, from the module or from a `state_dict`, compares them:

    all are as they were drawn       untrained, or partly trained if others were loaded
    the head is as it was drawn      partly trained: any training step would have changed it
    anything else                    trained
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from zlib import crc32

from archspec.weights.origin import Training

if TYPE_CHECKING:  # Reading a record needs no NumPy.
    from archspec.weights.tensors import Tensors

_SAMPLE_SIZE = 1024
Array = TypeVar("Array", bound=Any)


class Drawn(NamedTuple):
    """The tensors of a model that weren't learned.

    `fingerprints` are by key: a tensor has one for each precision to which it may be converted.
    `origin` is the model's while they all match, and `head` are the keys of its last layers.
    Without fingerprints, `origin` holds whatever the values are.
    """

    origin: Training
    fingerprints: Mapping[str, tuple[int, ...]] = {}
    head: tuple[str, ...] = ()

    def origin_of(self, tensors: "Tensors") -> Training:
        """What the model is, now that it has these tensors."""
        if not self.fingerprints or are_unchanged(self.fingerprints, tensors):
            return self.origin
        head = {key: each for key, each in self.fingerprints.items() if key in self.head}
        return "partly trained" if are_unchanged(head, tensors) else "trained"

    def without(self, keys: Iterable[str]) -> "Drawn | None":
        """What is left once these tensors have got other values."""
        gone = set(keys)
        left = {key: each for key, each in self.fingerprints.items() if key not in gone}
        if not left:
            return None
        return Drawn(self.origin, left, tuple(key for key in self.head if key in left))


def are_unchanged(fingerprints: Mapping[str, tuple[int, ...]], tensors: "Tensors") -> bool:
    """Whether some of the tensors have fingerprints, and all of those still match."""
    present = [key for key in fingerprints if key in tensors]
    return bool(present) and all(
        fingerprint(sample_of(tensors[key].read())) in fingerprints[key] for key in present
    )


def sample_of(values: Array) -> Array:
    """Evenly spaced elements of an array or a torch tensor; of a small one, all."""
    flat = values.reshape(-1)
    step = len(flat) // _SAMPLE_SIZE
    if step % 2 == 0:  # An even step could stay in a few of a matrix's columns.
        step += 1
    sample: Array = flat[::step]
    return sample


def fingerprint(sample: Any) -> int:
    """The checksum of a NumPy array's values in single precision."""
    return crc32(sample.astype("<f4").tobytes())
