"""Seeded random specs, as dicts. Most are valid; some hold a misfit or a mismatch."""

from contextlib import suppress
from random import Random

import archspec

ACTIVATIONS = ["relu", "tanh", "silu", "gelu", "elu", "prelu", "hardswish", {"leaky_relu": 0.2}]
# With a small `eps`, a chain of norms over so few values magnifies rounding errors without bound.
SAMPLE_NORMS = [{"groupnorm": {"groups": 2, "eps": 1}}, {"layernorm": {"eps": 1}}]
AXES = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


def random_input(random, channels):
    rank = random.choice([1, 2, 2, 2, 3])
    return {"channels": channels} | {axis: random.randint(5, 13) for axis in AXES[rank]}


def random_window(random, rank):
    def per_axis(low, high):
        values = [random.randint(low, high) for _ in range(rank)]
        return random.choice([values[0], values])

    pairs = [[random.randint(0, 3), random.randint(0, 3)] for _ in range(rank)]
    words = ["valid", "same", "half", "full", "causal"]
    return {
        "kernel": per_axis(1, 5),
        "stride": per_axis(1, 3),
        "padding": random.choice([*words, per_axis(0, 2), per_axis(0, 2), pairs]),
        "round": random.choice(["auto", "auto", "floor", "exact"]),
    }


class RandomSpec:
    """Blocks, containers, repeats, switches, sharing and named wiring, nested at random."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.count = 0
        self.blocks = {}
        shape = random_input(random, 4)
        for index in range(random.randint(0, 3)):
            self.blocks[f"block{index}"] = self.block()
        layers = [{"conv": {"out": 4, "kernel": 1, "name": "stem"}}]
        for _ in range(random.randint(1, 3)):
            layers += [*self.layers(2, ["stem"]), *self.resizing()]
        self.spec = {"input": shape, "round": "floor", "blocks": self.blocks, "layers": layers}
        if random.random() < 0.3:
            layers.append({"identity": {"name": "features"}})
            layers += [{"conv": {"name": "aux", "out": 2, "kernel": 1, "from": "stem"}}]
            aux = {"name": "aux", "train_only": random.random() < 0.5}
            self.spec["outputs"] = ["features", aux]
        elif random.random() < 0.4:
            layers += [{"linear": {"out": 6, "act": "tanh", "repeat": 2}}, {"linear": 3}]

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def block(self):
        random = self.random
        wide = {"conv": {"out": "$width", "kernel": 1, "act": "$act", "if": "$flag"}}
        layers = [wide, {"conv": {"out": 4, "kernel": 3, "padding": "same"}}, *self.layers(1, [])]
        block = {"params": {"width": 4, "flag": True, "act": "relu"}}
        match random.randint(0, 3):
            case 0:
                shortcut = random.choice(["identity", "project", "if_same"])
                layers = [{"residual": {"body": layers, "shortcut": shortcut, "act": "$act"}}]
            case 1:
                block["inputs"] = ["x", "skip"]
                layers.append({"add": {"from": ["prev", "skip"], "if": "not $flag"}})
            case 2:
                block["outputs"] = ["early", "late"]
                layers += [
                    {"tanh": {"name": "early"}},
                    {"conv": {"name": "late", "out": 4, "kernel": 1}},
                ]
        return block | {"layers": layers}

    def layers(self, depth, visible):
        """Layers that keep four channels and the size. `visible` are names of that shape."""
        visible = [name for name in visible if name != "stem"] + ["input"]
        layers = []
        for _ in range(self.random.randint(1, 3)):
            layers += self.layer(depth, visible)
        return layers

    def layer(self, depth, visible):
        random = self.random
        local = [name for name in visible if name != "input"] or ["prev"]
        kind, fields = self.unit(depth, local)
        if random.random() < 0.3:
            fields["repeat"] = random.randint(0, 4)
            if random.random() < 0.4:
                fields["if"] = random.choice(["$i != 1", "$i > 0", "$i % 2 == 0"])
            if kind in self.blocks and random.random() < 0.7:
                fields |= {
                    "width": random.choice(["2 + $i", "3 if $i else 5", "2 ** $i"]),
                    "flag": "$i != 0",
                }
        elif random.random() < 0.1:
            fields["if"] = False
        if random.random() < 0.15:
            fields["freeze"] = True
        if random.random() < 0.5:
            return [{kind: fields}]
        name = self.name()
        visible.append(name)
        layers = [{kind: fields | {"name": name}}]
        switched = "if" in fields or fields.get("repeat") == 0
        if random.random() < 0.4 and not switched and kind not in ("add", "mul"):
            sharer = {kind: fields | {"share": name}}
            layers.append(random.choice([sharer, {"group": ["tanh", sharer]}]))
        elif fields.get("repeat") and random.random() < 0.6:
            layers += [{"concat": [f"{name}.*"]}, {"conv": {"out": 4, "kernel": 1}}]
        elif "outputs" in self.blocks.get(kind, ()) and not switched:
            layers.append({"add": [f"{name}.early", random.choice([name, f"{name}.early"])]})
        return layers

    def unit(self, depth, local):
        random = self.random
        act = random.choice(ACTIVATIONS)
        norm = random.choice([None, "batchnorm", "batchnorm", *SAMPLE_NORMS])
        conv = {
            "out": 4,
            "kernel": random.randint(1, 3),
            "padding": "same",
            "norm": norm,
            "act": act,
        }
        choices = [
            ("conv", conv),
            ("conv", conv | {"groups": "depthwise", "padding": "causal", "dilation": 2}),
            ("se", {"ratio": 2}),
            ("batchnorm", {}),
            ("layer_scale", {}),
            ("affine", {"mul": 0.5, "add": 0.1}),
            (random.choice(["dropout", "channel_dropout"]), {}),
            ("channel_shuffle", {"groups": 2}),
            ("normalize", {"mean": [0.1, 0.2, 0.3, 0.4], "std": 2}),
            ("group", {"layers": [{"reduce": "mean"}, "sigmoid", {"mul": ["input", "prev"]}]}),
            ("group", {"layers": [{"pad": 1}, {"crop": {"like": "input"}}]}),
            ("group", {"layers": [{"slice": {"start": 1}}, {"pad": {"channels": [0, 1]}}]}),
            ("add", {"from": ["prev", random.choice(local)]}),
            (
                "inception",
                {"b1": 1, "b3": [2, 1], "b5": [2, 1], "pool": 1, "norm": norm and "batchnorm"},
            ),
        ]
        for name, block in self.blocks.items():
            fields = {"width": random.randint(2, 5), "flag": random.random() < 0.5, "act": act}
            reads = {"from": ["prev", random.choice(local)]} if "inputs" in block else {}
            choices += [(name, fields | reads)] * 2
        kind = random.choice(["group", "residual", "parallel"])
        if not depth or random.random() < 0.6:
            kind, fields = random.choice(choices)
            return kind, dict(fields)
        outer = [name for name in local if name != "prev"]
        lists = [self.layers(depth - 1, outer) for _ in range(2)]
        return kind, {
            "group": {"layers": lists[0]},
            "residual": {
                "body": lists[0],
                "shortcut": random.choice(["project", "none", lists[1]]),
            },
            "parallel": {"branches": lists, "merge": "add"},
        }[kind]

    def resizing(self):
        random, name = self.random, self.name()
        strided = {"conv": {"out": 4, "kernel": 3, "stride": 2, "padding": "half"}}
        pool = {random.choice(["maxpool", "avgpool"]): {"kernel": 2, "stride": 1}}
        up = random.choice([{"upsample": {"like": name}}, {"upsample": 2}])
        return random.choice(
            [
                [],
                [{"pad": 1}, pool],
                [{"residual": {"body": [strided], "shortcut": "project"}}],
                [{"tanh": {"name": name}}, strided, up, {"add": ["prev", name]}],
                [{"conv_transpose": {"out": 4, "kernel": 3, "norm": "batchnorm"}}],
                [{"pixel_shuffle": 1}, {"lrn": 2}],
            ]
        )


def random_reshaping_spec(seed):
    """A valid spec whose layers change the number of axes, their order and their layout."""
    random = Random(seed)
    shape = random_input(random, 4) | random.choice([{}, {"layout": "channels_last"}])
    spec = {"input": shape, "layers": [{"conv": {"name": "v0", "out": 4, "kernel": 3}}]}
    while len(spec["layers"]) < 6:
        values = {layer.name: layer.shape for layer in archspec.load(spec).layers}
        kind, fields = _reshaping_layer(random, values)
        longer = spec | {"layers": [*spec["layers"], {kind: fields | {"name": f"v{len(values)}"}}]}
        longer["outputs"] = [*values, f"v{len(values)}"]
        with suppress(archspec.SpecError):
            archspec.load(longer)
            spec = longer
    return spec


def _reshaping_layer(random, values):
    """A layer on some of these values, which may not take them."""
    first, second = (random.choice([*values]) for _ in range(2))
    ours = [*"abcdefg"[: len(values[first])]]
    unused = dict(zip(ours, values[first], strict=True))
    theirs = []
    for own, size in zip("hijklmn", values[second], strict=False):
        name = random.choice([own, *(name for name in unused if unused[name] == size)])
        unused.pop(name, None)
        theirs.append(name)
    names = sorted({*ours, *theirs})
    kept = random.sample(names, random.randint(0, min(len(names), 4)))
    equation = f"{' '.join(ours)}, {' '.join(theirs)} -> {' '.join(kept)}"
    shuffled, cut = random.sample(ours, len(ours)), random.randint(0, len(ours))
    pattern = f"{' '.join(ours)} -> ({' '.join(shuffled[:cut])}) {' '.join(shuffled[cut:])}"
    axis = random.randrange(max(len(ours), 1))
    joins = [
        *[("einsum", {"equation": equation})] * 4,
        ("mul", {}),
        ("concat", {"axis": axis}),
        ("attention", {}),
    ]
    others = [
        ("rearrange", {"pattern": pattern}),
        ("reduce", {"op": "mean", "axis": axis, "keep": random.random() < 0.3}),
        ("select", {"axis": axis, "index": 0}),
        ("reshape", {"shape": [1, -1, 1][: random.randint(2, 3)]}),
        ("conv", {"out": 2, "kernel": 1}),
        *((kind, {}) for kind in ("tokens", "flatten", "channels_last", "global_avgpool", "grid")),
    ]
    if random.random() < 0.5:
        kind, fields = random.choice(joins)
        return kind, fields | {"from": [first, second]}
    kind, fields = random.choice(others)
    return kind, fields | {"from": first}
