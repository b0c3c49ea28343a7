"""The sections `task`, `preprocess` and `labels`, which say what surrounds a network."""

from archspec.frontend.evaluate.bindings import Bindings
from archspec.frontend.evaluate.settings import Settings
from archspec.frontend.parse.document import Document, as_mapping
from archspec.frontend.parse.entries import Entry
from archspec.frontend.parse.keys import unknown_key
from archspec.frontend.parse.syntax import Pair, Syntax, is_none
from archspec.frontend.problems import Problem, Reporter
from archspec.ir.graph import Graph, Node
from archspec.ir.preprocess import TASKS, Preprocess, Processing, Task, task_misfit
from archspec.ops.base import Layer
from archspec.ops.fields import field_specs


class PreprocessSection(Preprocess, Layer):
    """`Preprocess` with a keyword, so that its fields are read and reported on as a layer's are."""

    keyword = "preprocess"


def read_processing(
    document: Document, bindings: Bindings, graph: Graph | None, reporter: Reporter
) -> Processing:
    """The sections, held against the graph if there is one."""
    preprocess, labels = None, document.labels
    if (section := document.body.pairs.get("preprocess")) and not is_none(section.value):
        with reporter.catching():
            preprocess = _preprocess(section, bindings, graph.inputs[0] if graph else None)
    scores = graph.eval_outputs[0].node.shape if graph else ()
    # One score may stand for two classes, and a detector's channels hold boxes too.
    is_binary = scores == (1,) and len(labels) == 2
    if labels and len(scores) == 1 and len(labels) != scores[0] and not is_binary:
        message = f"there are {len(labels)} labels for {scores[0]} scores, so they go unused"
        span = document.body.pairs["labels"].key.span
        reporter.add(Problem("unused-labels", message, span), severity="warning")
        labels = ()
    task = None
    if (written := document.body.get("task")) is not None and not is_none(written):
        with reporter.catching():
            task = _task(written, bindings, graph)
    return Processing(preprocess, labels, task)


def _task(written: Syntax, bindings: Bindings, graph: Graph | None) -> Task | None:
    value = bindings.value(written)
    word = str(value).lower()
    if word == "none":
        return None
    task = next((each for each in TASKS if each == word), None)
    if task is None:
        expected = "`classify`, `multilabel`, `regress`, `segment` or `restore`"
        raise bindings.bad_value("task", expected, value, written, TASKS)
    if graph and (misfit := task_misfit(task, graph.eval_outputs[0].node.shape)):
        raise Problem("bad-value", misfit, written.span)
    return task


def _preprocess(section: Pair, bindings: Bindings, input: Node | None) -> Preprocess:
    fields = as_mapping(section.value, "`preprocess`", "{resize: 256, crop: 224}")
    for name, (key, _) in fields.items():
        if name not in field_specs(Preprocess):
            raise unknown_key(key, "`preprocess`", field_specs(Preprocess), fields)
    settings = Settings(Entry.of(*section), PreprocessSection, {})
    checked = settings.validate(PreprocessSection, settings.values(bindings), bindings)
    if input and len(input.shape) != 3:
        message = "`preprocess` is for pictures, but the input has no height and width"
        raise Problem("bad-value", message, section.key.span)
    if input and (misfit := checked.misfit(input.shape[0])):
        field, reason = misfit
        raise Problem("bad-value", reason, fields[field].value.span)
    return Preprocess(**checked.model_dump(exclude_unset=True))
