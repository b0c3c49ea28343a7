"""What a run shows: what it understood, a line an epoch, and at the end its figures and curves."""

from collections.abc import Sequence
from pathlib import Path

from archspec.runtime.scoring import Score, finite_only, shown, title
from archspec.support.files import replacing
from archspec.training.progress import Epoch, Progress

_SOFTWARE = "archspec train"


def epoch_line(progress: Progress, seconds: float) -> str:
    epoch, total = progress.history[-1], str(progress.recipe.epochs)
    figures = ", ".join(f"{title(name)} {shown(name, x)}" for name, x in epoch.metrics.items())
    saved = ", saved" if progress.last_is_best else ""
    return (
        f"epoch {len(progress.history):{len(total)}}/{total}: loss {epoch.loss:.3f}, "
        f"held-out {figures}, {seconds:.1f} s{saved}"
    )


def epoch_record(progress: Progress, seconds: float) -> dict[str, object]:
    epoch = progress.history[-1]
    return {
        "epoch": len(progress.history),
        "loss": epoch.loss,
        "metrics": finite_only(epoch.metrics),
        "seconds": round(seconds, 3),
        "saved": progress.last_is_best,
    }


def closing_lines(score: Score, progress: Progress) -> list[str]:
    first, *others = (f"held-out {line}" for line in score.metric_lines())
    lines = [f"{first}, at epoch {progress.best}", *others]
    metric, last = score.task.main_metric, progress.history[-1].metrics
    if last.get(metric, score.metrics[metric]) < score.metrics[metric]:
        lines.append(
            f"these samples also chose the epoch, which flatters the figure: in the last, "
            f"{title(metric)} was {shown(metric, last[metric])}"
        )
    return [*lines, *score.class_lines(), *score.task.remarks(score.outcomes)]


def draw_curves(history: Sequence[Epoch], best: int, metric: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    figure = Figure(figsize=(9, 3.6))
    left, right = figure.subplots(
        1, 2, gridspec_kw={"left": 0.07, "right": 0.98, "bottom": 0.14, "wspace": 0.25}
    )
    epochs = range(1, len(history) + 1)
    left.plot(epochs, [epoch.loss for epoch in history], ".-", color="C0")
    left.set(title="Training loss", ylim=(0, None))
    values = [epoch.metrics.get(metric, float("nan")) for epoch in history]
    right.plot(epochs, values, ".-", color="C1")
    kept = f"kept: {shown(metric, values[best - 1])} at epoch {best}"
    right.plot(best, values[best - 1], "o", color="black", fillstyle="none", ms=10, label=kept)
    right.set(title=f"Held-out {title(metric)}")
    right.yaxis.set_major_formatter(FuncFormatter(lambda value, _: shown(metric, value)))
    right.legend(loc="lower right")
    for axes in left, right:
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    with replacing(path) as (draft,):
        figure.savefig(draft, format="png", dpi=120, metadata={"Software": _SOFTWARE})


def are_our_curves(path: Path) -> bool:
    with path.open("rb") as file:
        return _SOFTWARE.encode() in file.read(256)
