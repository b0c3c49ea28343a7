"""Which values of a network can be integers.

    x ┊ Conv → Relu → MaxPool → Conv → Add → Conv ┊ HardSwish ┊ Conv ┊ Sigmoid ┊ → y
      ┊                  └──────────────┘         ┊           ┊      ┊

Products read integers. Convs give them too, and *carriers* such as pools and sums hand them on to
the next product. All other layers work in float, and so does everything after the last products:
that is where unlike quantities meet, such as scores and boxes in pixels, and it has little work.
"""

from collections.abc import Container
from math import inf
from typing import NamedTuple

from onnx import NodeProto

from archspec.backends.onnx.passes.writer import attributes_of, dims_of
from archspec.backends.onnx.quantising.dataflow import Dataflow
from archspec.backends.onnx.quantising.products import Product, product_of

_SELECTING = ("Identity", "MaxPool", "Pad", "Relu", "Resize")
"""Carriers whose results are some of their input's values, or zeros."""
_JOINING = ("Add", "Concat")
_CARRIERS = (*_SELECTING, *_JOINING, "AveragePool", "LeakyRelu")


class Site(NamedTuple):
    """A value that can be rounded to integers, and the axis on which its reader sees channels."""

    value: str
    axis: int = 1


class Step(NamedTuple):
    """A product or a carrier, from sites to a site. Without a `result`, it gives floats.

    Its `rectifier` is a ReLU or a ReLU6 after it, which rounding applies for free.
    """

    node: NodeProto
    operands: tuple[Site, ...]
    result: Site | None
    rectifier: NodeProto | None = None
    product: Product | None = None

    @property
    def selects(self) -> bool:
        return self.node.op_type in _SELECTING


class Regions:
    """The `steps` of a network in their order, by the names of their nodes.

    `sites` has the step that gives each site, or None for an *entry*, which comes from a float.
    """

    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.steps: dict[str, Step] = {}
        self.sites: dict[Site, Step | None] = {}
        self.products: dict[str, Product] = {}
        self._rectifiers: set[str] = set()
        self._spatial_axes: dict[Site, int] = {}
        self._forms: dict[str, tuple[int, int]] = {}  # The numbers of axes and of channels.
        graph = flow.structure.graph
        for value in (*graph.input, *graph.value_info, *graph.output):
            if len(dims := dims_of(value)) > 2 and dims[1].dim_value:
                self._forms[value.name] = len(dims), dims[1].dim_value
        for node in flow.nodes:
            if product := product_of(node, flow):
                self.products[node.name] = product
        self._reaching, self._carried = self._values_before_products()
        for node in flow.nodes:
            if step := self._step_of(node):
                self._add(step)

    def is_fused(self, node: NodeProto) -> bool:
        """Whether a node is the rectifier of a step."""
        return node.name in self._rectifiers

    def origin(self, site: Site) -> Site:
        """The site from whose values this one's are selected. The two are rounded alike."""
        while (step := self.sites[site]) and step.selects:
            site = step.operands[0]
        return site

    def spatial_axes(self, site: Site) -> int:
        """How many axes follow that of its channels."""
        return self._spatial_axes[site]

    def float_readers(self, site: Site) -> list[NodeProto]:
        """The nodes that take a site's value as plain floats."""
        readers = self.flow.readers[site.value]
        return [node for node in readers if not self._reads(node, site)]

    def rounded_sites(self, float_products: Container[str]) -> set[Site]:
        """The sites that are rounded when all products but these work on integers."""
        rounded: set[Site] = set()
        for name, step in self.steps.items():
            if step.product and name not in float_products:
                rounded.update(map(self.origin, filter(None, (*step.operands, step.result))))
        for step in self.steps.values():
            if step.product is None and step.result:
                entries = {site for site in step.operands if self.sites[site] is None}
                if rounded.issuperset(set(step.operands) - entries):
                    rounded.update(entries, [step.result])
        return rounded

    def _reads(self, node: NodeProto, site: Site) -> bool:
        return node.name in self.steps and site in self.steps[node.name].operands

    def _values_before_products(self) -> tuple[set[str], set[str]]:
        """The values that reach a product at all, and those that reach a conv through carriers."""
        reaching: set[str] = set()
        carried: set[str] = set()
        for node in reversed(self.flow.nodes):
            product = self.products.get(node.name)
            if product or not reaching.isdisjoint(node.output):
                reaching.update(node.input)
            if product and product.is_conv:
                carried.add(node.input[0])
            elif node.output[0] in carried and (self._carries(node) or self._rectifies(node)):
                carried.update(_operands(node))
        return reaching, carried

    def _step_of(self, node: NodeProto) -> Step | None:
        if product := self.products.get(node.name):
            step = Step(node, (Site(node.input[0], product.channel_axis),), None, None, product)
            if product.is_conv and node.output[0] in self._reaching:
                return self._with_result(step)
            return step
        if self.is_fused(node) or node.output[0] not in self._carried or not self._carries(node):
            return None
        operands = tuple(map(Site, _operands(node)))
        if not any(self.sites.get(site) for site in operands):
            return None
        return self._with_result(Step(node, operands, None))

    def _with_result(self, step: Step) -> Step:
        value = step.node.output[0]
        reader = self.flow.only_reader(value)
        if reader and self._rectifies(reader) and not step.selects:
            return step._replace(result=Site(reader.output[0]), rectifier=reader)
        return step._replace(result=Site(value))

    def _add(self, step: Step) -> None:
        self.steps[step.node.name] = step
        if step.product:
            axes = step.product.kernel.ndim - 2
        else:
            axes = next(self._spatial_axes[site] for site in step.operands if site in self.sites)
        for site in step.operands:
            self.sites.setdefault(site, None)
            self._spatial_axes[site] = axes
        if step.result:
            self.sites[step.result] = step
            self._spatial_axes[step.result] = axes
        if step.rectifier:
            self._rectifiers.add(step.rectifier.name)

    def _rectifies(self, node: NodeProto) -> bool:
        if node.op_type == "Clip":
            return self.flow.number(node, 1, -inf) == 0 and (self.flow.number(node, 2, 0) or 0) > 0
        return node.op_type == "Relu"

    def _carries(self, node: NodeProto) -> bool:
        """Whether it has a form for integers, and scaling a channel just scales its result."""
        if node.op_type not in _CARRIERS or len(node.output) > 1:
            return False
        given = attributes_of(node)
        forms = [self._forms.get(value) for value in _operands(node)]
        if node.op_type == "Concat":
            return given["axis"] == 1 and None not in forms
        if node.op_type == "Resize" and given.get("mode", b"nearest") != b"nearest":
            return False
        if node.op_type == "Pad" and not self._pads_positions_with_zeros(node):
            return False
        if node.op_type == "Add":
            return forms[0] is not None and forms[0] == forms[1]
        return "dilations" not in given or node.op_type == "MaxPool"

    def _pads_positions_with_zeros(self, node: NodeProto) -> bool:
        pads = self.flow.constants.get(node.input[1])
        if pads is None or len(node.input) > 3 or self.flow.number(node, 2, 0) != 0:
            return False
        return not pads.reshape(2, -1)[:, :2].any()


def _operands(carrier: NodeProto) -> list[str]:
    return list(carrier.input) if carrier.op_type in _JOINING else [carrier.input[0]]
