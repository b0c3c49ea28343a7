"""What weights say about the network that they belong to.

The record is one JSON text, under the key `archspec`: in a safetensors file's metadata, and in the
`_metadata` of a built module's `state_dict`. It makes a weights file a whole model. Reading it
needs neither torch nor NumPy.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from archspec.diagnostics.errors import ArchspecError, WeightsError
from archspec.diagnostics.source import Source
from archspec.frontend.draft import Draft, Options, draft_of
from archspec.frontend.parse.bundle import Bundle
from archspec.frontend.parse.library import source_of
from archspec.ir.preprocess import Processing
from archspec.weights.drawn import Drawn
from archspec.weights.formats import read_metadata
from archspec.weights.origin import TRAININGS

RECORD_KEY = "archspec"
MODULE_ATTRIBUTE = "_archspec_record"
FORMAT_VERSION = 2
TRAINING_RUN_KEY = "archspec.training"
"""The entry of an ONNX file's metadata that holds `Record.training`, as JSON."""


class Record(NamedTuple):
    """A spec with the files that it uses, and the options with which it was loaded.

    `params` are YAML texts, and `input` is plain data. `training` is what the run that trained the
    weights says of itself, such as its split and score, as JSON data.

    The other fields describe the module that the weights came from. One that `is_optimized` has
    fused weights. `edited` are the layers that Python code had changed: about those, the spec says
    nothing. `hooked` are those with a forward hook, which may or may not change what they give.
    `drawn` are the weights that were drawn at random. `scored` are the fingerprints of the weights
    that `training` is about, since a module may be trained further.
    """

    bundle: Bundle
    params: Mapping[str, str] = {}
    variant: str | None = None
    input: object = None
    processing: Processing = Processing()
    is_optimized: bool = False
    edited: tuple[str, ...] = ()
    training: Mapping[str, object] | None = None
    hooked: tuple[str, ...] = ()
    drawn: Drawn | None = None
    scored: Mapping[str, tuple[int, ...]] = {}

    @staticmethod
    def of_draft(draft: Draft) -> "Record":
        options = draft.options
        params = {name: _as_yaml(value) for name, value in options.params.items()}
        variant = None if options.variant is None else str(options.variant)
        return Record(draft.bundle(), params, variant, plain_data(options.input), draft.processing)

    @staticmethod
    def of_text(file_name: str, text: str, processing: Processing | None = None) -> "Record":
        """The record of a spec that uses no other file."""
        bundle = Draft(Source(file_name, text, Path(file_name)), Options()).bundle()
        return Record(bundle, processing=processing or Processing())

    def draft(self, options: Options | None = None, shown: str = "") -> Draft:
        """Expand the spec, reading no file. `options` win over the stored ones, and messages name
        its files as if they lay in `shown`."""
        options = options or Options()
        params = {name: Source(f"params[{name!r}]", text) for name, text in self.params.items()}
        combined = options._replace(
            params={**params, **options.params},
            variant=options.variant or self.variant,
            input=self.input if options.input is None else options.input,
            notes=False,
        )
        return draft_of(self.bundle.open(shown), combined)

    @property
    def spec_processing(self) -> Processing:
        """What the spec's own text says; `processing` may override that."""
        return self.draft().processing

    @property
    def is_as_built(self) -> bool:
        """Whether the module is sure to compute what the spec says."""
        return not (self.edited or self.hooked)

    def has_same_spec(self, other: "Record") -> bool:
        """Whether both have the same files and options, and so the same network."""

        def spec(record: Record) -> object:
            return record.bundle, record.params, record.variant, record.input

        return spec(self) == spec(other)

    def to_json(self) -> str:
        entries = {
            "version": FORMAT_VERSION,
            "spec": self.bundle._asdict(),
            "params": self.params,
            "variant": self.variant,
            "input": self.input,
            "processing": self.processing.to_metadata(),
        }
        marks = {
            "optimized": self.is_optimized,
            "edited": self.edited,
            "training": self.training,
            "hooked": self.hooked,
            "drawn": self.drawn and self.drawn._asdict(),
            "scored": self.scored,
        }
        return json.dumps(entries | {name: mark for name, mark in marks.items() if mark})

    @staticmethod
    def from_json(text: object, name: str) -> "Record":
        """The record in an untrusted text. `name` is how messages call what held it."""
        try:
            entries = _checked(json.loads(_checked(text, str)), dict)
            version = _checked(entries["version"], int)
            if version <= FORMAT_VERSION:
                return _record_of(entries)
        except (ArchspecError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise WeightsError(f"the spec stored in `{name}` is damaged: {error}") from None
        raise WeightsError(
            f"`{name}` is in version {version} of archspec's format, and this release reads up to "
            f"version {FORMAT_VERSION}; upgrade archspec"
        )


def stored_record(module: object) -> Record | None:
    """The record of a module that archspec built. The module may have been changed since."""
    text = vars(module).get(MODULE_ATTRIBUTE)
    return None if text is None else Record.from_json(text, "the module")


def read_record(path: Path, name: str | None = None) -> Record | None:
    """The record in a safetensors file's header, if it has one."""
    text = read_metadata(path, name).get(RECORD_KEY)
    return None if text is None else Record.from_json(text, name or str(path))


def _record_of(entries: Mapping[str, Any]) -> Record:
    params = _checked(entries["params"], dict)
    return Record(
        Bundle.from_json(entries["spec"]),
        {name: _checked(text, str) for name, text in params.items()},
        _checked(entries["variant"], str | None),
        entries["input"],
        Processing.from_metadata(_checked(entries["processing"], dict)),
        bool(entries.get("optimized")),
        tuple(_checked(path, str) for path in entries.get("edited", ())),
        _checked(entries.get("training"), dict | None),
        tuple(_checked(path, str) for path in entries.get("hooked", ())),
        _drawn_of(_checked(entries["drawn"], dict)) if "drawn" in entries else None,
        {key: tuple(each) for key, each in _checked(entries.get("scored", {}), dict).items()},
    )


def _drawn_of(entries: Mapping[str, Any]) -> Drawn:
    if entries["origin"] not in TRAININGS:
        raise ValueError("the origin of its weights is unknown")
    return Drawn(
        entries["origin"],
        {key: tuple(each) for key, each in _checked(entries["fingerprints"], dict).items()},
        tuple(_checked(key, str) for key in entries["head"]),
    )


def training_to_metadata(training: Mapping[str, object] | None) -> dict[str, str]:
    """A `Record.training` as entries for an ONNX file."""
    return {TRAINING_RUN_KEY: json.dumps(training)} if training else {}


def training_from_metadata(entries: Mapping[str, str]) -> dict[str, object] | None:
    """The `Record.training` in an ONNX file's entries, if it has one."""
    try:
        training: dict[str, object] | None = json.loads(entries.get(TRAINING_RUN_KEY, "null"))
        _checked(training, dict | None)
    except (ValueError, TypeError, RecursionError):
        raise ArchspecError(f"the file's `{TRAINING_RUN_KEY}` entry isn't valid") from None
    return training


def _checked(value: object, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"it has a {type(value).__name__} in the wrong place")
    return value


def _as_yaml(value: object) -> str:
    return (value if isinstance(value, Source) else source_of(value, "")).text.strip()


def plain_data(value: object) -> object:
    """An option's value, which may be YAML text, as JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(name): plain_data(each) for name, each in value.items()}
    return None if value is None else yaml.safe_load(_as_yaml(value))
