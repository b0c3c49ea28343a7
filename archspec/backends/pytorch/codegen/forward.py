"""Writing a plan's calls as the statements of a `forward`.

out = self.conv(x)                      a call
if self.norm is not None:               one that some instances lack
    out = self.norm(out)
for layer in self.children():           a `Repeat`
    out = layer(out)
"""

from collections.abc import Collection, Mapping, Sequence

from archspec.backends.pytorch.codegen.plans import REPEATS, Call, Plan, Ref, Repeat
from archspec.backends.pytorch.codegen.text import Bracketed, Identifiers, Text, lines, prefixed
from archspec.backends.pytorch.codegen.variables import layer_name, name_values
from archspec.ir.graph import Node


def submodule(path: str, plan: Plan) -> str:
    """Source for the module at a dotted path below the plan's."""
    first, *rest = path.split(".")
    if rest and any(call.name == first and not call.result_count for call in plan.calls):
        first = f"{first}[{rest.pop(0)}]"
    named = all(part[0].isalpha() for part in (first, *rest))
    return ".".join(["self", first, *rest]) if named else f'self.get_submodule("{path}")'


def numbered_key(number: str, suffix: str) -> str:
    """Source for the name of a repetition, or of its norm or act, from that of its number."""
    return f'f"{{{number}}}_{suffix}"' if suffix else f"str({number})"


class Forward:
    """The `forward` of one plan, with a variable for each value.

    `optional` maps each submodule that some instances lack to the one that its `if` tests.
    """

    def __init__(self, plan: Plan, optional: Mapping[str, str], taken: Collection[str]) -> None:
        self._plan = plan
        self._optional = optional
        self._names = Identifiers(taken)
        names = [self._input_name(slot, node) for slot, node in enumerate(plan.inputs)] or ["x"]
        self.inputs = [self._names.new(name) for name in names]
        self._modules = [self._names.new(f"shared_{owner.name}") for owner in plan.shared]
        arguments = {Ref("", slot): x for slot, x in enumerate([*self.inputs, *self._modules])}
        self._variables = name_values(plan, arguments, optional, self._names)
        self.results = self._viewed(plan.returns, plan.views)

    def signature(self, returns: str) -> list[str]:
        parameters = [
            *(f"{name}: Tensor" for name in self.inputs),
            *(f"{name}: nn.Module" for name in self._modules),
        ]
        return lines(Bracketed("def forward(", ["self", *parameters], f") -> {returns}:"), 1)

    def body(self, calls: Sequence[Call], result: Text, depth: int = 2) -> list[str]:
        """The calls, then the return of `result`, into which the last call may move."""
        if calls:
            last = calls[-1]
            is_plain = last.name not in self._optional and last.result_count == 1
            if isinstance(last.module, Repeat):
                result = last.module.result or result
            elif is_plain and result == self._value(Ref(last.name)):
                calls, result = calls[:-1], self._call(last)
        return [*self.statements(calls, depth), *lines(prefixed("return ", result), depth)]

    def statements(self, calls: Sequence[Call], depth: int = 2) -> list[str]:
        """An assignment or a loop for each call. Optional neighbours share their `if`."""
        body: list[str] = []
        open_guard = None
        for call in calls:
            results = (Ref(call.name, slot) for slot in range(call.result_count))
            targets, source = ", ".join(map(self._value, results)), self._value(call.args[0])
            guard = self._optional.get(call.name)
            if guard and targets != source:  # Without the layer, its input is its result.
                body += lines(f"{targets} = {source}", depth)
                open_guard = None
            if isinstance(call.module, Repeat):
                for statement in self._loop(call, call.module, targets):
                    body += lines(statement, depth)
            else:
                if guard and guard != open_guard:
                    body += lines(f"if self.{guard} is not None:", depth)
                assignment = prefixed(f"{targets} = ", self._call(call))
                body += lines(assignment, depth + 1 if guard else depth)
            open_guard = guard
        return body

    def _input_name(self, slot: int, node: Node) -> str:
        """Its port's name, or else that of the layer or the call that the caller has it from."""
        scope = self._plan.scope
        around = scope.lineage()
        made_by = next((x.name for x in node.scope.lineage() if x not in around), node.name)
        name = scope.ports.get(node.path, layer_name(made_by) if slot or not scope.parent else "x")
        return "x" if name == "input" else name

    def _value(self, ref: Ref) -> str:
        return submodule(ref.call, self._plan) if ref.is_module else self._variables[ref]

    def _viewed(self, refs: Sequence[Ref], views: Sequence[str]) -> list[str]:
        return [self._value(ref) + view for ref, view in zip(refs, views, strict=True)]

    def _call(self, call: Call) -> Bracketed:
        callee = self._value(call.shared) if call.shared else submodule(call.name, self._plan)
        return Bracketed(f"{callee}(", self._viewed(call.args, call.views))

    def _loop(self, call: Call, repeat: Repeat, target: str) -> list[str]:
        """The statements of a `Repeat`, which carries its values in the variables `target`."""
        values = self._viewed(call.args, call.views)
        sources = ", ".join(values[: call.result_count])
        arguments = ", ".join([target, *values[call.result_count :]])
        start = [f"{target} = {sources}"] if target != sources and repeat.is_chain else []
        if not repeat.is_chain:
            keys = [numbered_key("i", each.suffix) for each in repeat.repetitions[0]]
            loop = [
                f"for i, {target} in enumerate([{', '.join(values)}]):",
                *(f"    {target} = getattr(self, {key})({target})" for key in keys),
            ]
        elif len(self._plan.calls) > 1:
            loop = [
                f"for i in range(self.{REPEATS}):",
                f"    {target} = getattr(self, str(i))({arguments})",
            ]
        else:
            loop = ["for layer in self.children():", f"    {target} = layer({arguments})"]
        if repeat.collected:
            loop = ["outputs = []", *loop, f"    outputs.append({target})"]
        return [*start, *loop]
