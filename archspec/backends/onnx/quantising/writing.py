"""Writing the quantised model, in the form that runtimes fuse into their integer kernels.

    an integer product    DequantizeLinear(x), DequantizeLinear(codes) → Conv → QuantizeLinear
    a float product       x, Cast(codes) · steps → Conv

A runtime works out the second kind's weights as it loads the file, and then runs its float kernels.
"""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from archspec.backends.onnx.quantising.fences import add_fences
from archspec.backends.onnx.quantising.planning import Plan
from archspec.backends.onnx.quantising.products import Product
from archspec.backends.onnx.quantising.regions import Site, Step
from archspec.backends.onnx.quantising.weights import Rounded, round_slices
from archspec.support.names import UniqueNames

_FEWEST_IN_A_SLICE = 16
"""With fewer weights for each step, int8 saves little."""


class Written(NamedTuple):
    """A model, and the names of the products in it that work on floats."""

    model: ModelProto
    float_products: list[str]


def write_quantised(plan: Plan, float_products: Container[str]) -> Written:
    """One of `float_products` still works on integers if its neighbours round both its sides."""
    return _Writer(plan, float_products).run()


class _Writer:
    """A value has two forms, each written when it is first needed: its *plain* one, and for a
    site the *stored* one, which is divided by the factors and perhaps rounded."""

    def __init__(self, plan: Plan, float_products: Container[str]) -> None:
        self._plan, self._regions, self._flow = plan, plan.regions, plan.regions.flow
        self._asked_for_float = float_products
        self._rounded = self._regions.rounded_sites(float_products)
        self._factors: dict[Site, np.ndarray] = {}
        for group in plan.equalisation.groups:
            if group[0] in plan.equalisation.factors and not self._rounded.isdisjoint(group):
                self._factors.update({site: plan.equalisation.factors[site] for site in group})
        self._model = ModelProto()
        self._model.CopyFrom(self._flow.structure)
        self._graph = self._model.graph
        for entries in self._graph.node, self._graph.initializer, self._graph.value_info:
            del entries[:]
        self._names = UniqueNames([*self._flow.inputs, *self._flow.constants])
        for node in self._flow.nodes:
            for name in node.name, *node.output:
                self._names.add(name)
        self._plain = {name: name for name in ("", *self._flow.inputs)}
        self._stored: dict[Site, str] = {}
        self._codes: dict[int, str] = {}
        self._float_products: list[str] = []

    def run(self) -> Written:
        for node in self._flow.nodes:
            if node.name in self._regions.steps:
                self._write_step(self._regions.steps[node.name])
            elif not self._regions.is_fused(node):
                self._write_float(node)
        for output in self._flow.outputs:
            if (value := self._plain_form(output)) != output:
                self._graph.node.append(helper.make_node("Identity", [value], [output]))
        add_fences(self._graph, self._names)
        given = {value for node in self._graph.node for value in node.output}
        described = self._flow.structure.graph.value_info
        self._graph.value_info.extend(each for each in described if each.name in given)
        return Written(self._model, self._float_products)

    def _write_float(self, node: NodeProto) -> None:
        self._copy(node, [self._plain_form(value) for value in node.input], node.output)
        self._plain.update({value: value for value in node.output})

    def _write_step(self, step: Step) -> None:
        inputs = [self._stored_form(site) for site in step.operands]
        if step.product:
            inputs += self._weights(step, step.product)
        else:
            inputs += map(self._plain_form, step.node.input[len(inputs) :])
        if step.result is None:
            self._copy(step.node, inputs, step.node.output)
            self._plain[step.node.output[0]] = step.node.output[0]
            return
        value = self._names.unique(f"{step.node.output[0]}/scaled")
        self._copy(step.node, inputs, [value])
        if step.rectifier:
            inputs = [value, *map(self._plain_form, step.rectifier.input[1:])]
            value = self._names.unique(f"{step.result.value}/scaled")
            self._copy(step.rectifier, inputs, [value])
        self._stored[step.result] = self._through_codes(step.result, value)

    def _plain_form(self, value: str) -> str:
        if value in self._plain:
            return self._plain[value]
        if value in self._flow.constants:
            self._plain[value] = self._other_constant(value)
        elif (site := Site(value)) in self._factors:
            factors = self._by_channel(site, self._factors[site])
            self._plain[value] = self._op("Mul", f"{value}/plain", self._stored[site], factors)
        else:
            self._plain[value] = self._stored[site]
        return self._plain[value]

    def _stored_form(self, site: Site) -> str:
        if site not in self._stored:
            value = self._plain_form(site.value)
            if site in self._factors:
                factors = self._by_channel(site, 1 / self._factors[site])
                value = self._op("Mul", f"{site.value}/scaled", value, factors)
            self._stored[site] = self._through_codes(site, value)
        return self._stored[site]

    def _by_channel(self, site: Site, numbers: np.ndarray) -> str:
        spatial = self._regions.spatial_axes(site)
        return self._constant(f"{site.value}/factors", numbers.reshape(-1, *[1] * spatial))

    def _through_codes(self, site: Site, value: str) -> str:
        """The value after rounding, if its site is rounded."""
        if site not in self._rounded:
            return value
        encoding = self._plan.encodings[site]
        step = self._constant(f"{site.value}/step", np.float32(encoding.step))
        zero = self._constant(f"{site.value}/zero", np.uint8(encoding.zero))
        codes = self._op("QuantizeLinear", f"{site.value}/codes", value, step, zero)
        return self._op("DequantizeLinear", f"{site.value}/rounded", codes, step, zero)

    def _weights(self, step: Step, product: Product) -> list[str]:
        """A product's weight and any bias, which also divide its result by that one's factors."""
        rounded, name = self._plan.weights[step.node.name], step.node.name
        if step.result in self._factors:
            factors = self._factors[step.result]
            rounded = rounded._replace(steps=rounded.steps / factors, bias=rounded.bias / factors)
        is_between_codes = self._rounded.issuperset((*step.operands, step.result))
        if is_between_codes or name not in self._asked_for_float:
            return self._integer_weights(product, rounded, step.operands[0])
        self._float_products.append(name)
        return self._float_weights(product, rounded, step.operands[0])

    def _integer_weights(self, product: Product, rounded: Rounded, x: Site) -> list[str]:
        name, steps = product.node.name, rounded.steps
        operands = [
            self._kernel_codes(product, rounded),
            self._constant(f"{name}/steps", steps),
            self._constant(f"{name}/zeros", np.zeros(len(steps), np.int8)),
        ]
        axis = 1 if product.is_transposed else 0
        weight = self._op("DequantizeLinear", f"{name}/kernel", *operands, axis=axis)
        if not product.takes_bias:
            return [weight]
        steps = steps * np.float32(self._plan.encodings[x].step)
        operands = [
            self._constant(
                f"{name}.bias_quantized", np.rint(rounded.bias / steps).astype(np.int32)
            ),
            self._constant(f"{name}/bias_steps", steps),
        ]
        return [weight, self._op("DequantizeLinear", f"{name}/bias", *operands, axis=0)]

    def _float_weights(self, product: Product, rounded: Rounded, x: Site) -> list[str]:
        name, spatial = product.node.name, [1] * (product.kernel.ndim - 2)
        rows, columns = rounded.steps.reshape(-1, 1, *spatial), None
        if x not in self._factors and (rounded.factors != 1).any():
            columns = (1 / rounded.factors).reshape(product.groups, -1, *spatial)
            if product.groups > 1:
                columns = np.repeat(columns, len(rows) // product.groups, axis=0)
        weight = self._kernel_codes(product, rounded)
        weight = self._op("Cast", f"{name}/kernel", weight, to=TensorProto.FLOAT)
        for scales in rows, columns:
            if scales is not None:
                scales = scales.T if product.is_transposed else scales
                steps = self._constant(f"{name}/steps", scales)
                weight = self._op("Mul", f"{name}/kernel", weight, steps)
        if not product.takes_bias:
            return [weight]
        return [weight, self._constant(f"{name}/bias", rounded.bias)]

    def _kernel_codes(self, product: Product, rounded: Rounded) -> str:
        if id(rounded.codes) not in self._codes:
            codes = rounded.codes.T if product.is_transposed else rounded.codes
            name = self._constant(f"{product.node.input[1]}_quantized", codes)
            self._codes[id(rounded.codes)] = name
        return self._codes[id(rounded.codes)]

    def _other_constant(self, name: str) -> str:
        """What a float layer reads. Its matrices and tables are stored in 8 bits too."""
        array = self._flow.constants[name]
        axes: tuple[int, ...] = (-1,)
        if self._flow.readers[name][0].op_type == "ConvTranspose":
            axes = (0, *range(2, array.ndim))
        is_matrix = name in self._flow.weights and array.ndim > 1
        if not is_matrix or np.prod(np.take(array.shape, axes)) < _FEWEST_IN_A_SLICE:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        codes, steps = round_slices(array, axes)
        stored = self._constant(f"{name}_quantized", codes)
        # OpenVINO would leave a plain cast until run time, and then refuse a recurrent layer.
        stored = self._op("Cast", f"{name}/codes", stored, to=TensorProto.INT32)
        floats = self._op("Cast", f"{name}/codes", stored, to=TensorProto.FLOAT)
        steps_name = self._constant(f"{self._flow.readers[name][0].name}/steps", steps)
        return self._op("Mul", f"{name}/rounded", floats, steps_name)

    def _copy(self, node: NodeProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        copy = helper.make_node(
            node.op_type, inputs, outputs, node.name, domain=node.domain or None
        )
        copy.attribute.extend(node.attribute)
        self._graph.node.append(copy)

    def _op(self, kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        name = self._names.unique(name)
        self._graph.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def _constant(self, name: str, values: np.ndarray | np.generic) -> str:
        name = self._names.unique(name)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name
