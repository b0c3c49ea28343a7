"""The sections of a spec file, checked for form but not yet evaluated."""

import re
from functools import cached_property
from unicodedata import normalize

from archspec.diagnostics.source import Span
from archspec.frontend.parse.entries import layer_list
from archspec.frontend.parse.keys import training_section, unknown_key
from archspec.frontend.parse.names import (
    RESERVED_TYPES,
    built_in,
    check_name,
    check_spelling,
    legal_name,
)
from archspec.frontend.parse.syntax import Map, Pair, Scalar, Seq, Syntax, is_none
from archspec.frontend.problems import Problem, Reporter, brief
from archspec.frontend.suggest import closest, respell
from archspec.ops.composite import COMMON_FIELDS

SECTIONS = {
    "name": "The network's name: a plain file stem, by default the file's own.",
    "description": "Free text, never evaluated.",
    "use": "Files, relative to this one, or bundled specs, whose blocks become callable.",
    "params": "Named values, which `--set` overrides. `required` means the caller must give one.",
    "variants": "Named sets of overrides for `params`, chosen by `--variant`.",
    "defaults": "For each layer type, values for the fields that a layer leaves out.",
    "round": "What every window in this file does when it doesn't tile its input.",
    "input": "The input's shape, channels first and without the batch.",
    "inputs": "Several inputs: names mapped to shapes. The layers start from the first.",
    "outputs": "The names of the layers to return; by default the last layer.",
    "task": "What the network is for: `classify`, `multilabel`, `regress`, `segment` or `restore`.",
    "preprocess": "How a picture becomes the input. The built module doesn't do these steps.",
    "labels": "What the channels of the first output are called.",
    "source_keys": "The keys of the model from which this spec was imported, so that its "
    "checkpoints load.",
    "blocks": "Reusable lists of layers, with params.",
    "layers": "The network.",
}
BLOCK_SECTIONS = {
    "description": SECTIONS["description"],
    "params": "The block's params, with their defaults or `required`.",
    "inputs": "Names for the values that a call's `from` gives.",
    "outputs": "The names of the layers that callers can read.",
    "layers": "The block's layers.",
}
_INPUTS = "input", "inputs"
_FILE_STEM = re.compile(r"\w[\w .+()-]{0,199}")


def as_mapping(syntax: Syntax | None, what: str, example: str) -> dict[str, Pair]:
    if isinstance(syntax, Map):
        return syntax.pairs
    if syntax is None or is_none(syntax):
        return {}
    raise Problem("bad-value", f"{what} must be a mapping, such as `{example}`", syntax.span)


def as_items(syntax: Syntax | None) -> list[Syntax]:
    """A list's items; one value alone is a list of one."""
    if isinstance(syntax, Seq):
        return syntax.items
    return [] if syntax is None or is_none(syntax) else [syntax]


def as_word(syntax: Syntax, what: str) -> str:
    if not isinstance(syntax, Scalar) or not syntax.text:
        raise Problem("bad-value", f"{what} must be one word", syntax.span)
    return syntax.text


def _as_text(syntax: Syntax, what: str) -> str:
    if not isinstance(syntax, Scalar):
        raise Problem("bad-value", f"{what} must be text; put it in quotes", syntax.span)
    return syntax.text


def looks_like_spec(text: str) -> bool:
    """Whether YAML text is meant as a spec, though it may be half typed."""

    def has(keys: str) -> bool:
        in_braces = r"|[{,]\s*" if re.match(r"(\s|#.*)*+\{", text) else ""
        return bool(re.search(rf"(?m)(^{in_braces})[\"']?({keys})[\"']? *:", text))

    if re.search(r"\$schema=\S*archspec", text):
        return True
    words = re.findall(r"(?m)(?:^ *- +|^layers *: *\[ *)(\w+)", text)
    lists_layers = any(built_in(word.lower()) for word in words)
    has_shape = re.search(r"(?m)^input *: *(\[ *[\d$]|\d+ *[x×])", text)
    if (has_shape and (lists_layers or len(re.findall(r"(?m)^\w", text)) == 1)) or (
        lists_layers and has("layers")
    ):
        return True
    lists_words = re.search(r"layers[\"']? *:(\s|#.*)*+(\Z|[-\[]\s*([A-Za-z$*&{\"']|\Z))", text)
    return bool(lists_words) and ((has("layers") and has("inputs?|use")) or has("blocks"))


class Definition:
    """What a call can name: a block, or a whole file that has layers.

    One that is `broken` has a reported mistake in its own form, so little follows from calling it.
    """

    sections = BLOCK_SECTIONS

    def __init__(
        self, name: str, span: Span, body: Map, document: "Document", reporter: Reporter
    ) -> None:
        self.name = name
        self.span = span
        self.body = body
        self.document = document
        self.params: dict[str, Pair] = {}
        self.inputs: dict[str, Syntax] = {}
        self.layers: list[Syntax] = []
        self.broken = False
        for key, value in list(body.pairs.values()):
            if (
                self is document
                and key.text not in self.sections
                and (problem := training_section(key))
            ):
                reporter.add(problem)
            elif key.text not in self.sections and not _holds_anchors(key):
                owner = "a spec" if self is document else "a block"
                problem = unknown_key(key, owner, self.sections, body.pairs)
                if closest(key.text, self.sections) == "layers" and not isinstance(value, Seq):
                    problem.fixes = tuple(fix.as_guess() for fix in problem.fixes)
                reporter.add(problem)
                # Going on as if it were spelt right spares reports of everything that it holds.
                if meant := closest(key.text, [k for k in self.sections if k not in body.pairs]):
                    body.pairs[meant] = Pair(key, value)
                else:
                    self.broken = True
        self.outputs = body.get("outputs")
        errors = reporter.error_count
        for section in self._read_params, self._read_inputs, self._read_layers:
            with reporter.catching():
                section()
        for key, _ in self.params.values():
            with reporter.catching():
                _check_param_name(key)
        self.broken |= reporter.error_count > errors

    def _read_params(self) -> None:
        self.params = as_mapping(self.body.get("params"), "`params`", "{classes: 10}")

    def _read_inputs(self) -> None:
        for item in as_items(self.body.get("inputs")):
            name = check_name(as_word(item, "the name of a block's input"), item.span)
            if self.inputs.setdefault(name, item) is not item:
                raise Problem("bad-name", f"the input `{name}` is listed twice", item.span)

    def _read_layers(self) -> None:
        if (layers := self.body.get("layers")) is not None:
            self.layers = layer_list(layers, "`layers`")


def _check_param_name(key: Scalar) -> None:
    if check_spelling(key.text, key.span) in {"in", "i", *COMMON_FIELDS}:
        meaning = f"`${key.text}`" if key.text in ("in", "i") else "a field of every layer"
        message = f"a param can't be called `{key.text}`, which is already {meaning}"
        raise Problem("bad-name", message, key.span)


def _holds_anchors(key: Scalar) -> bool:
    return key.text == "$schema" or key.text.startswith("x-")


class Document(Definition):
    """One spec file, with its blocks.

    `uses` holds the document that each item of `use` names; the library that loads it fills it in.
    """

    sections = SECTIONS

    def __init__(self, body: Syntax, reporter: Reporter) -> None:
        if not isinstance(body, Map):
            found = "empty" if is_none(body) else "not a mapping"
            message = f"the spec is {found}; it needs the keys `input` and `layers`"
            raise Problem("missing-field" if is_none(body) else "bad-value", message, body.span)
        self.source = body.source
        self.title = self.source.stem
        self.description = ""
        self.variants: dict[str, dict[str, Pair]] = {}
        self.defaults: dict[str, Pair] = {}
        self.blocks: dict[str, Definition] = {}
        self.uses: dict[Syntax, Document] = {}
        self.labels: tuple[str, ...] = ()
        self.source_keys: dict[str, str] = {}
        self.lacks_blocks = False
        super().__init__(self.title, Span(self.source, 0, 0), body, self, reporter)
        for section in self._read_title, self._read_labels, self._read_source_keys:
            with reporter.catching():
                section()
        self.name = legal_name(self.title)
        with reporter.catching():
            self._read_variants(reporter)
        with reporter.catching():
            defaults = as_mapping(body.get("defaults"), "`defaults`", "{conv: {padding: half}}")
            for kind, pair in defaults.items():
                if self.defaults.setdefault(kind.lower(), pair) is not pair:
                    message = f"{brief(kind)} is given twice; layer types ignore letter case"
                    raise Problem("duplicate-key", message, pair.key.span)
        errors = reporter.error_count
        with reporter.catching():
            for key, value in as_mapping(body.get("blocks"), "`blocks`", "{stem: {...}}").values():
                with reporter.catching():
                    self._read_block(key, value, reporter)
        self.lacks_blocks = self.broken or (
            reporter.error_count > errors and not any(b.broken for b in self.blocks.values())
        )

    def _read_inputs(self) -> None:
        named = as_mapping(self.body.get("inputs"), "`inputs`", "{image: [3, 224, 224]}")
        if (shape := self.body.get("input")) is not None:
            self.inputs["input"] = shape
            if named:
                key = self.body.pairs["inputs"].key
                raise Problem("bad-value", "give `input` or `inputs`, not both", key.span)
        for name, (key, shape) in named.items():
            self.inputs[name if name == "input" else check_name(name, key.span)] = shape

    def _read_title(self) -> None:
        if (text := self.body.get("description")) is not None:
            self.description = _as_text(text, "`description`")
        if (name := self.body.get("name")) is not None:
            if (
                not _FILE_STEM.fullmatch(title := normalize("NFC", as_word(name, "`name`")))
                or ".." in title
            ):
                message = f"{brief(title)} can't name a file; use letters, digits, `_`, `-` and `.`"
                raise Problem("bad-name", message, name.span)
            self.title = title

    def _read_labels(self) -> None:
        labels = self.body.get("labels")
        if not (isinstance(labels, Seq) or is_none(labels)):
            assert labels
            raise Problem("bad-value", "`labels` must be a list, such as `[cat, dog]`", labels.span)
        self.labels = tuple(_as_text(label, "a label") for label in as_items(labels))

    def _read_source_keys(self) -> None:
        pairs = as_mapping(self.body.get("source_keys"), "`source_keys`", "{conv1: features.0}")
        self.source_keys = {key: _as_text(pair.value, "a key") for key, pair in pairs.items()}

    @property
    def holds_only_blocks(self) -> bool:
        return "blocks" in self.body.pairs and not self.body.pairs.keys() & {"layers", *_INPUTS}

    def _read_variants(self, reporter: Reporter) -> None:
        variants = as_mapping(self.body.get("variants"), "`variants`", "{wide: {width: 128}}")
        for name, (_, overrides) in variants.items():
            self.variants[name] = as_mapping(overrides, "a variant", "{width: 128}")
            for key, _ in self.variants[name].values():
                if key.text not in self.params and not self.broken:
                    ending, fixes = respell(key.text, self.params, key.span)
                    message = f"the variant sets {brief(key.text)}, which isn't a param{ending}"
                    reporter.add(Problem("unknown-name", message, key.span, fixes))

    def _read_block(self, key: Scalar, body: Syntax, reporter: Reporter) -> None:
        name = check_spelling(key.text, key.span)
        if name.lower() in RESERVED_TYPES:
            message = f"a block can't be called `{name}`, which is a built-in layer"
            raise Problem("bad-name", message, key.span)
        if name.lower() in self.blocks:
            message = f"there is already a block `{name}`; block names ignore letter case"
            raise Problem("bad-name", message, key.span)
        if not isinstance(body, Map):
            message = f"the block `{name}` must be a mapping, with its list under `layers:`"
            raise Problem("bad-value", message, key.span)
        block = self.blocks[name.lower()] = Definition(name, key.span, body, self, reporter)
        if not block.layers and not block.broken:
            block.broken = True
            raise Problem("missing-field", f"the block `{name}` needs `layers`", key.span)

    @cached_property
    def callables(self) -> dict[str, list[Definition]]:
        """What each lower-case name calls. The file's own blocks hide those that it uses."""
        found: dict[str, list[Definition]] = {}
        for used in dict.fromkeys(self.uses.values()):
            whole = {used.name.lower(): used} if used.layers else {}
            for name, definition in (whole | used.blocks).items():
                found.setdefault(name, []).append(definition)
        return found | {name: [block] for name, block in self.blocks.items()}
