"""What an operator's `channel_rule` is written with.

Every channel of every value has a number. A rule gets those of its inputs, says what else goes
when one of them does, and returns those of its result. This is all of a linear layer's:

    out = site.fresh(self.out)
    site.weight("weight", out, site.x, reads=1)
    site.weight("bias", out)
    site.fields = lambda kept: {"out": len(kept(out))}
    return out
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from archspec.ops.shapes import Shape
from archspec.ops.types import Type

if TYPE_CHECKING:
    from archspec.ops.base import Op

Channels = list[int]
Kept = Callable[[Channels], list[int]]
"""Gives the positions in a list of those channels that stay."""

_FEWEST_GROUPS_TO_REMOVE = 4


class WeightAxes(NamedTuple):
    """The channels that a weight's first axes index; None for an axis that indexes none.

    The layer sums over the axis `reads`, so zeros there make it ignore a channel.
    """

    axes: tuple[Channels | None, ...]
    reads: int | None = None


class ChannelSite:
    """One layer's place in the network, and the record of what its rule says.

    `inputs` are the channels of its operands, and `x` those of the first. `fields` gives the
    fields that change when only some channels are kept.
    """

    def __init__(
        self,
        op: "Op",
        types: Sequence[Type],
        out: Type,
        inputs: Sequence[Channels],
        numbers: Iterator[int],
        keep_groups: bool | None,
    ) -> None:
        self.types = types
        self.shapes = op.shapes_of(types)
        self.out = out
        self.inputs = inputs
        self.x = inputs[0] if inputs else []
        self.fields: Callable[[Kept], Mapping[str, Any]] = lambda kept: {}
        self.made: list[Channels] = []
        self.ties: list[Sequence[int]] = []
        self.pinned: list[Channels] = []
        self.mixed: list[Channels] = []
        self.weights: dict[str, WeightAxes] = {}
        self._op = op
        self._numbers = numbers
        self._keep_groups = keep_groups

    def fresh(self, count: int) -> Channels:
        """New channels, which the layer makes."""
        self.made.append(list(islice(self._numbers, count)))
        return self.made[-1]

    def pin(self, channels: Channels) -> None:
        """These channels must stay."""
        self.pinned.append(channels)

    def mix(self, channels: Channels) -> None:
        """The layer takes a statistic over these, so even one that is zero affects the others."""
        self.mixed.append(channels)

    def weight(self, name: str, *axes: Channels | None, reads: int | None = None) -> None:
        """Say what a weight's first axes index. It is ignored if the layer has no such weight."""
        self.weights[name] = WeightAxes(axes, reads)

    def matrix(self, *axes: Channels, reads: int | None = None) -> None:
        """The same for `weight`, or for the directions and lengths that weight norm stores."""
        self.weight("weight", *axes, reads=reads)
        self.weight("weight_v", *axes, reads=reads)
        self.weight("weight_g", axes[0])

    def tie(self, *lists: Channels) -> None:
        """The channels at the same position in each list go together."""
        self.ties += zip(*lists, strict=True)

    def tie_across(self, channels: Channels, groups: int) -> Channels:
        """Each of these equal groups loses the same positions. Gives the first group."""
        parts = self.split(channels, groups)
        self.tie(*parts)
        return parts[0]

    def tie_within(self, groups: int, *lists: Channels) -> Channels:
        """Each of these equal groups goes whole, from all the lists. Gives a channel of each."""
        for parts in zip(*(self.split(channels, groups) for channels in lists), strict=True):
            self.ties.append([channel for part in parts for channel in part])
        return lists[0][:: len(lists[0]) // groups]

    def keeps_groups(self, groups: int, fewest: int = _FEWEST_GROUPS_TO_REMOVE) -> bool:
        """Whether the layer's groups or heads are to change in size, and not in number."""
        return groups < fewest if self._keep_groups is None else self._keep_groups

    def channelwise(self, constants: Mapping[str, Any] | None = None) -> Channels:
        """The whole rule of a layer that treats each channel alone.

        Its vectors of weights, and the lists among the fields `constants`, have a value for each.
        """
        width = max(map(len, self.inputs))
        full = [channels for channels in self.inputs if len(channels) == width]
        if len(full) > 1:
            self.tie(*full)
        for channels in self.inputs:
            if len(channels) < width:  # One channel, which stretches.
                self.pin(channels)
        out = full[0]
        for weight in self._op.weight_rule(self.shapes):
            if weight.shape == (width,):
                self.weight(weight.name, out)
        lists = {
            name: values
            for name, values in (constants or {}).items()
            if isinstance(values, tuple) and len(values) == width
        }
        self.fields = lambda kept: {
            name: tuple(values[i] for i in kept(out)) for name, values in lists.items()
        }
        return out

    def normalised(self) -> Channels:
        """The whole rule of a layer that scales each channel by a statistic of all."""
        self.mix(self.x)
        return self.channelwise()

    def flattened(self) -> Channels:
        """The channel of each of the first input's values, in the order in which it is stored."""
        positions = prod(self.types[0].shape[1:])
        if self.types[0].layout == "channels_last":
            return self.x * positions
        return self.repeated(self.x, positions)

    def reshaped(self, shape: Shape) -> Channels | None:
        """The channels of the first input's values in a new shape, if they stay whole."""
        if len(shape) == 1:
            return self.flattened()
        if self.types[0].layout == "channels_last" or not shape or not self.x:
            return None
        if shape[0] % len(self.x) == 0:
            return self.repeated(self.x, shape[0] // len(self.x))
        if shape[0] > 1 and len(self.x) % shape[0] == 0:
            return self.tie_within(shape[0], self.x)
        return None

    @staticmethod
    def repeated(channels: Iterable[int], times: int) -> Channels:
        """Each channel several times in a row."""
        return [channel for channel in channels for _ in range(times)]

    @staticmethod
    def split(channels: Channels, parts: int) -> list[Channels]:
        size = len(channels) // parts
        return [channels[start : start + size] for start in range(0, len(channels), size)]
