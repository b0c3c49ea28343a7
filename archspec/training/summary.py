"""What a run shows: a line an epoch, and at the end its accuracy, its confusions and its curves."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from archspec.support.files import replacing
from archspec.training.progress import Epoch, Progress

_CONFUSIONS_SHOWN = 3
_SOFTWARE = "archspec train"


def epoch_line(progress: Progress, seconds: float) -> str:
    epoch, total = progress.history[-1], str(progress.settings.epochs)
    saved = ", saved" if progress.last_is_best else ""
    return (
        f"epoch {len(progress.history):{len(total)}}/{total}: loss {epoch.loss:.3f}, held-out loss "
        f"{epoch.held_out_loss:.3f}, accuracy {epoch.accuracy:.1%}, {seconds:.1f} s{saved}"
    )


def closing_lines(progress: Progress) -> list[str]:
    labels, confusion = progress.record.processing.labels, progress.confusion
    totals, mistakes = Counter[int](), Counter[tuple[int, int]]()
    for (true, predicted), count in sorted(confusion.items()):
        totals[true] += count
        if true != predicted:
            mistakes[true, predicted] = count
    right = totals.total() - mistakes.total()
    confused = [
        f"{labels[true]} taken for {labels[predicted]} ({count:,} of {totals[true]:,})"
        for (true, predicted), count in mistakes.most_common(_CONFUSIONS_SHOWN)
    ]
    return [
        f"held-out accuracy: {right / totals.total():.1%} ({right:,} of {totals.total():,}), "
        f"at epoch {progress.best}",
        f"most confused: {', '.join(confused) or 'none'}",
    ]


def draw_curves(history: Sequence[Epoch], best: int, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    epochs = range(1, len(history) + 1)
    losses, held_out_losses, accuracies = zip(*history, strict=True)
    left.plot(epochs, losses, ".--", color="C0", label="training")
    left.plot(epochs, held_out_losses, ".-", color="C1", label="held out")
    left.set(title="Loss", ylim=(0, None))
    right.plot(epochs, accuracies, ".-", color="C1")
    kept = f"kept: {accuracies[best - 1]:.1%} at epoch {best}"
    right.plot(best, accuracies[best - 1], "o", color="black", fillstyle="none", ms=10, label=kept)
    right.set(title="Held-out accuracy", ylim=(None, min(right.get_ylim()[1], 1.005)))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in left, right:
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    with replacing(path) as (draft,):
        figure.savefig(draft, format="png", dpi=120, metadata={"Software": _SOFTWARE})


def are_our_curves(path: Path) -> bool:
    with path.open("rb") as file:
        return _SOFTWARE.encode() in file.read(256)
