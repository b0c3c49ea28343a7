"""Seeded random specs and graphs that use every way of nesting and wiring."""

import random

from archspec.ir.builder import GraphBuilder
from archspec.ir.graph import Scope
from archspec.ops.merge import Gate, Mul

AWKWARD_NAMES = ["0", "1", "2", "type", "input", "prev", "none", "a-b", "é", "bn1", "conv2", "add"]
AWKWARD_NAMES += ["output", "downsample", "act", "x", "residual1", "fc", "se", "conv1_act"]


class RandomSpec:
    """Every layer keeps the size and gives 4 or 8 channels, so any of them fit together."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.blocks = {}
        self.count = 0
        for number in range(self.random.randint(0, 3)):
            self.in_block = True
            self.blocks[f"unit{'abc'[number]}"] = {
                "params": {"flag": True, "kernel": 3},
                "layers": self.layers(2),
            }
        self.in_block = False
        layers = self.layers(2, most=7)
        names = [name for name in map(self.name_of, layers[:-1]) if name and self.chance(0.3)]
        outputs = [{"name": name, "train_only": self.chance(0.5)} for name in names]
        self.data = {"input": [4, 8, 8], "blocks": self.blocks, "layers": layers}
        self.data["outputs"] = ["prev", *outputs]

    def chance(self, p):
        return self.random.random() < p

    def pick(self, *options):
        return self.random.choice(options)

    def name_of(self, layer):
        return next(iter(layer.values())).get("name")

    def layers(self, depth, most=3):
        layers = []
        for _ in range(self.random.randint(1, most)):
            named = [layer for layer in layers if self.name_of(layer)]
            owners = [x for x in named if not {"share", "if", "from"} & {*next(iter(x.values()))}]
            if owners and self.chance(0.2):
                ((kind, fields),) = self.pick(*owners).items()
                own = {key: value for key, value in fields.items() if key not in ("name", "freeze")}
                layers.append({kind: {**own, "share": fields["name"]}})
            elif self.chance(0.15):
                other = self.pick("input", *map(self.name_of, named))
                kind = self.pick("add", "sub", "mul")
                if kind == "sub" and other == (self.name_of(layers[-1]) if layers else "input"):
                    kind = "add"  # A value less itself would leave nothing to compare.
                layers.append({kind: {"from": ["prev", other]}})
            else:
                kind, fields = self.layer(depth)
                layers.append({kind: fields | self.common(kind)})
        return layers

    def common(self, kind):
        fields = {}
        if self.chance(0.35):
            self.count += 1
            fields["name"] = f"n{self.count}"
        if self.chance(0.2):
            fields["repeat"] = self.random.randint(1, 3)
            if kind in self.blocks:
                fields["flag"] = self.pick("$i == 0", "$i != 1", True)
                fields["kernel"] = self.pick("1 + 2 * $i", 3)
            if self.chance(0.2):
                fields["if"] = "$i != 1"
        elif self.in_block and self.chance(0.2):
            fields["if"] = self.pick("$flag", "not $flag")
        if self.chance(0.07):
            fields["freeze"] = True
        return fields

    def conv(self, out):
        return {
            "out": out,
            "kernel": self.pick(1, 3, "$kernel" if self.in_block else 3),
            "padding": self.pick("same", "half"),
            "groups": self.pick(1, 1, 2),
            "norm": self.pick(None, "batchnorm", {"batchnorm": {"eps": 0.01}}, {"groupnorm": 2}),
            "act": self.pick(None, "relu", "prelu", {"leaky_relu": 0.2}),
        }

    def layer(self, depth):
        kinds = ["conv", "conv", "conv", "batchnorm", "tanh", "se", "avgpool", *self.blocks]
        kinds += [*self.blocks, "residual", "residual", "parallel", "group"] if depth else []
        match kind := self.pick(*kinds):
            case "conv":
                return kind, self.conv(4)
            case "se":
                return kind, {"ratio": self.pick(2, 4), "gate": self.pick("sigmoid", "tanh")}
            case "avgpool":
                return kind, {"kernel": 3, "stride": 1, "padding": self.pick(1, "same")}
            case "group":
                return kind, {"layers": self.layers(depth - 1)}
            case "parallel":
                branches = [self.layers(depth - 1) for _ in range(self.random.randint(2, 3))]
                merge = self.pick("add", "mul", "concat")
                joined = {"parallel": {"branches": branches, "merge": merge}}
                if merge != "concat":
                    return kind, joined["parallel"]
                return "group", {"layers": [joined, {"conv": self.conv(4)}]}
            case "residual":
                fields = {"body": self.layers(depth - 1), "act": self.pick(None, "relu", "prelu")}
                fields["drop_path"] = self.pick(0, 0.1)
                shortcut = self.pick("identity", "project", "if_same", self.layers(0))
                if shortcut == "identity" or isinstance(shortcut, list):
                    return kind, fields | {"shortcut": shortcut}
                fields["body"].append({"conv": self.conv(8)})
                widened = {kind: fields | {"shortcut": shortcut}}
                return "group", {"layers": [widened, {"conv": self.conv(4)}]}
        return kind, {}


class RandomSeries(RandomSpec):
    """With series, learned tensors and recomputation too."""

    def layer(self, depth):
        if not self.chance(0.4):
            kind, fields = super().layer(depth)
            is_scope = kind in ("group", "residual", *self.blocks)
            return kind, fields | ({"recompute": True} if is_scope and self.chance(0.2) else {})
        sources = [self.pick("prev", "input") for _ in range(self.random.randint(2, 3))]
        kind = self.pick("conv", "tanh", *self.blocks)
        applied = {kind: (self.conv(4) if kind == "conv" else {}) | {"each": sources}}
        applied[kind] |= {"share": True} if kind != "tanh" and self.chance(0.3) else {}
        layers = self.pick(
            ["sigmoid", applied, "add", {"add": ["prev", "sigmoid1"]}],
            [{"split": 2}, {"conv": self.conv(2) | {"each": "prev"}}, "concat"],
            [{"split": {"parts": [1, 3]}}, {"concat": ["split1.1", "split1.0"]}],
            [{"parameter": [4, 1, 1]}, {"add": {"from": ["input", "prev"], "broadcast": True}}],
            [{"conv": self.conv(4) | {"repeat": 3}}, {"add": ["conv1.2", "conv1.0"]}],
            [{"affine": {"mul": "8 / $input.width"}}],
        )
        return "group", {"layers": layers}


def as_imported(graph, *, scopes, seed=None):
    """The graph as an importer would give it. With a seed, the names are awkward ones."""
    chance = random.Random(seed)
    builder, copies, taken = GraphBuilder(), {}, set()
    mirrored = {graph.root: builder.root}

    def name_in(scope, name):
        awkward = chance.choice(AWKWARD_NAMES)
        if seed is not None and chance.random() < 0.4 and scope.path_of(awkward) not in taken:
            name = awkward
        while scope.path_of(name) in taken:
            name += "x"
        taken.add(scope.path_of(name))
        return name

    def mirror(scope):
        if scope not in mirrored:
            parent = mirror(scope.parent)
            label = "Sequential" if scope.kind in ("repeat", "sequence") else scope.label
            label = "" if seed is not None and seed % 2 else label
            mirrored[scope] = Scope(name_in(parent, scope.name), parent, "block", label)
        return mirrored[scope]

    for node in graph.inputs:
        copies[node] = builder.input(node.name, node.type)
        taken.add(node.name)
    for node in graph.layers:
        scope = mirror(node.scope) if scopes else builder.root
        name = name_in(scope, node.name if scopes else f"{node.op.keyword}_{node.index}")
        op = Mul() if isinstance(node.op, Gate) else node.op
        if getattr(op, "round", None) == "auto":
            op = op.model_copy(update={"round": "floor"})
        inputs, owner = [copies[x] for x in node.inputs], copies.get(node.owner)
        copies[node] = builder.add(op, inputs, name, scope, owner=owner, frozen=node.frozen)
    outputs = [output._replace(node=copies[output.node]) for output in graph.outputs]
    return builder.finish(graph.name, outputs)
