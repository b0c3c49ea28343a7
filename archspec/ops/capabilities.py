"""Capabilities: an operator's promises about what its lowerings compute.

Passes rely on these instead of an operator's class. A subclass that lowers itself differently
would break the promises of its parent, so there they lapse, unless it makes them again:

    class Standardised(Conv):      # Inherits Conv's fields and its shape rule,
        def to_torch(self, site):  # but `linear_map` is now None, so no norm is folded into it.
            ...
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from archspec.ops.shapes import Shape
from archspec.ops.types import Type

if TYPE_CHECKING:
    from archspec.ops.base import Op
    from archspec.ops.channel_site import Channels, ChannelSite
    from archspec.ops.window import Window


Distribution = Literal["probabilities", "log_probabilities", "independent_probabilities", "logits"]
"""The forms in which a value can be known to score classes. Independent probabilities needn't sum
to 1, and logits become probabilities by a softmax."""
ValueRule = Literal["selects", "averages", "multiplies", "exp", "log"]


class LinearMap(NamedTuple):
    """A product with the layer's `weight`, plus its `bias` if the field of that name is set.

    `windows` are a conv's, one for each spatial axis. They are padded by `pad_mode`, and by
    amounts that change with the input's size if `padding_follows_size`.
    """

    kind: Literal["linear", "conv", "conv_transpose"]
    groups: int = 1
    windows: "tuple[Window, ...]" = ()
    pad_mode: str = "zeros"
    padding_follows_size: bool = False

    @property
    def is_padded(self) -> bool:
        return self.padding_follows_size or any(w.before or w.after for w in self.windows)


class Capabilities:
    """The promises that an operator can make. By default it makes none."""

    training_only: ClassVar[bool] = False
    """It is the identity in eval mode."""
    elementwise: ClassVar[bool] = False
    """It applies one weightless function to each value of its one input."""
    channelwise: ClassVar[bool] = False
    """Each channel of its result comes from that channel of its inputs and of its weights alone."""
    moves_at_random: ClassVar[bool] = False
    """In training it moves a sample's positions, by draws that don't depend on its shape."""
    commutes: ClassVar[bool] = False
    """The order of its inputs doesn't matter."""
    only_reshapes: ClassVar[bool] = False
    """It gives the same values in the same order."""
    gives: ClassVar[Distribution | None] = None
    """Its result is a distribution, whatever it receives."""
    value_rule: ClassVar[ValueRule | None] = None
    """How each value of its result comes from those of its inputs, which tells whether
    probabilities stay probabilities. It `selects` if it only moves values, or picks among them."""
    bin_statistic: ClassVar[Literal["Average", "Max"] | None] = None
    """It is an adaptive pool, and takes this of each bin."""
    is_affine: ClassVar[bool] = False
    """In eval mode it is a linear function of its inputs, plus a constant. A layer that `averages`,
    or that belongs to the `layout` family and `selects`, needn't say so."""
    is_step_function: ClassVar[bool] = False
    """It is constant between jumps, so its gradient is zero."""
    stops_gradient: ClassVar[bool] = False
    """It is there to pass no gradient back."""
    keeps_zero: ClassVar[bool] = False
    """It is an activation that gives 0 for 0."""
    rectifies: ClassVar[bool] = False
    """It gives 0, and passes no gradient, wherever its input isn't positive."""
    is_idempotent: ClassVar[bool] = False
    """Applied to its own result, it changes nothing."""

    @property
    def is_identity(self) -> bool:
        """It passes its input on, in training too."""
        return False

    @property
    def refuses_negatives(self) -> bool:
        """It gives NaN for a negative value."""
        return False

    @property
    def lacks_black_level(self) -> bool:
        """It scales brightness, and its field `black` is left for the compiler to fill in."""
        return False

    @property
    def is_sum(self) -> bool:
        """It adds values of one shape."""
        return False

    def scale_and_shift(self, weights: Mapping[str, Any]) -> tuple[Any, Any] | None:
        """If in eval mode it is `x · scale + shift`, those two: each a number, or one per channel.

        `weights` are its own, by name, as arrays.
        """
        return None

    def linear_map(self, x: Shape) -> LinearMap | None:
        """How it multiplies an input of this shape, if it is a conv or a linear layer."""
        return None

    def ignores_input(self, x: Shape) -> bool:
        """Whether in training it gives the same for every input of this shape."""
        return False

    def keeps_only_sign(self, x: Shape) -> bool:
        """Whether it divides each value of an input of this shape by that value's own size."""
        return False

    def cancels_bias(self, x: Shape) -> bool:
        """Whether in training a constant that is added to a channel changes nothing."""
        return False

    def fixed_mean_axes(self, x: Shape) -> tuple[int, ...]:
        """The axes over which, taken together, its result has the same mean for every input."""
        return ()

    def averaged_axes(self, x: Shape) -> tuple[int, ...]:
        """The axes of which it keeps only the mean, or the sum."""
        return ()

    def channel_rule(self, site: "ChannelSite") -> "Channels | None":
        """Its result's channels, given its inputs'; see `ChannelSite`. None pins them all."""
        return site.channelwise() if self.channelwise or self.elementwise else None

    def decomposed(self, inputs: Sequence[Type], weights: Mapping[str, Any]) -> Any:
        """If it has no ONNX lowering of its own: an equal graph of built-in layers and that
        graph's tensors, given its own weights as lazy tensors."""
        return None

    def unparametrised(self) -> "tuple[Op, Callable[[Mapping[str, Any]], Any]] | None":
        """If it computes its `weight` from other tensors: the layer that stores it instead, and
        the function from its own weights, as arrays, to that `weight`."""
        return None

    def reparametrised(self, plain: "Op") -> "tuple[Op, Callable[[Any], Mapping[str, Any]]] | None":
        """The way back from `unparametrised`, for a `plain` layer that may have been resized: the
        layer that computes its `weight` as this one does, and the function to what that stores."""
        return None


CAPABILITIES = {name: value for name, value in vars(Capabilities).items() if name[0] != "_"}
"""Each capability with the value that promises nothing."""
