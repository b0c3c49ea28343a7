"""A spec together with the files that it uses, as text that can be stored anywhere."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, TypeGuard

from archspec.diagnostics.errors import ArchspecError
from archspec.diagnostics.record import Edit, Fix
from archspec.diagnostics.source import Source
from archspec.frontend import limits
from archspec.frontend.parse.document import Document
from archspec.frontend.parse.edits import with_sections, yaml_text
from archspec.frontend.parse.syntax import Scalar
from archspec.support.names import UniqueNames

_UNPORTABLE = r'[\x00-\x1f\ud800-\udfff<>:"/\\|?*]|^\.'
_LONGEST_NAME = 255


class Bundle(NamedTuple):
    """The texts of a spec, which name no local path.

    `files` are keyed by plain file names, `main` among them: side by side in one folder, they are
    the same spec. `bundled` are copies of the bundled specs that it uses, so that a later release
    can't change its meaning.
    """

    main: str
    files: Mapping[str, str]
    bundled: Mapping[str, str] = {}

    def open(self, shown: str = "") -> "Stored":
        """The main file. Messages name each file as if it lay in the folder `shown`."""
        return Stored(self, self.main, shown)

    @staticmethod
    def from_json(data: Any) -> "Bundle":
        """The bundle whose `_asdict()` was stored. The data is untrusted."""
        if isinstance(data, dict) and data.keys() <= set(Bundle._fields):
            main, files, bundled = data.get("main"), data.get("files"), data.get("bundled", {})
            if (
                _are_texts(files)
                and _are_texts(bundled)
                and isinstance(main, str)
                and main in files
            ):
                return Bundle(main, files, bundled)
        raise ArchspecError("the stored spec isn't a set of texts under plain file names")


def _are_texts(texts: Any) -> TypeGuard[dict[str, str]]:
    return isinstance(texts, dict) and all(
        0 < len(name) <= _LONGEST_NAME
        and not re.search(_UNPORTABLE, name)
        and isinstance(text, str)
        and len(text) <= limits.FILE_BYTES
        for name, text in texts.items()
    )


class Stored(Source):
    """A file of a bundle. It can use the bundle's other files, and nothing else."""

    def __init__(self, bundle: Bundle, key: str, shown: str) -> None:
        text = bundle.files[key] if key in bundle.files else bundle.bundled[key]
        super().__init__(f"{shown}/{key}" if shown else key, text)
        self.stem = PurePath(key).stem
        self.key = key
        self.is_bundled = key not in bundle.files
        self._bundle = bundle
        self._shown = shown

    def sibling(self, name: str) -> "Stored | None":
        is_stored = name in self._bundle.files or name in self._bundle.bundled
        return Stored(self._bundle, name, self._shown) if is_stored else None


def bundle_of(documents: Sequence[Document]) -> Bundle:
    """The bundle of a spec's documents, of which the first is the main one.

    `use: ../parts/lib.yaml` becomes `use: lib.yaml`. Other text stays as it is.
    """
    main, *used = documents
    bundled = {each: each.source.stem for each in used if each.source.is_bundled}
    names = dict(bundled)
    taken = UniqueNames(bundled.values(), ignore_case=True)
    for document in documents:
        if document not in bundled:
            names[document] = _free_name(document.source, taken)
    files = {names[each]: _relocated(each, names) for each in documents if each not in bundled}
    return Bundle(names[main], files, {n: _relocated(each, names) for each, n in bundled.items()})


def _free_name(source: Source, taken: UniqueNames) -> str:
    stem = re.sub(_UNPORTABLE, "_", source.stem)[:200]
    suffix = PurePath(source.name).suffix.lower()
    suffix = suffix if suffix in (".yml", ".json") else ".yaml"
    return taken.unique(stem, separator="_", suffix=suffix)


def _relocated(document: Document, names: Mapping[Document, str]) -> str:
    """The document's text, once every file has its new name."""
    edits = [
        Edit(item.start, item.end, yaml_text(names[used]))
        for item, used in document.uses.items()
        if isinstance(item, Scalar) and item.text != names[used]
    ]
    text = Fix("", tuple(edits)).apply(document.source.text)
    if "name" in document.body.pairs or PurePath(names[document]).stem == document.title:
        return text
    return with_sections(text, {"name": document.title})
