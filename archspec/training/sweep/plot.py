"""Drawing a sweep's scores against their costs."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from archspec.runtime.scoring import shown, title
from archspec.support.files import replacing
from archspec.training.sweep.findings import (
    COST_TITLES,
    Findings,
    Row,
    cost_label,
    epochs_label,
    label_of,
)


def draw_front(findings: Findings, path: Path) -> None:
    def places(rows: list[Row]) -> tuple[list[float], list[float]]:
        return [findings.cost_of(row) for row in rows], [row.outcome.score or 0 for row in rows]

    with rc_context({"text.parse_math": False}):  # Values stay text.
        figure = Figure(figsize=(8, 5))
        axes = figure.subplots(gridspec_kw={"left": 0.11, "right": 0.97, "top": 0.96})
        axes.step(*places(findings.front), where="post", color="0.4", linewidth=1, label="front")
        for epochs in sorted({row.epochs for row in findings.scored}, reverse=True):
            rows = [row for row in findings.scored if row.epochs == epochs]
            (dots,) = axes.plot(*places(rows), "o", label=epochs_label(epochs))
            for row in rows:
                if row.outcome.interval:
                    low, high = row.outcome.interval
                    axes.vlines(findings.cost_of(row), low, high, color=dots.get_color(), alpha=0.4)
        axes.plot(*places(findings.front), "o", color="black", fillstyle="none", markersize=11)
        for row, cost, score in zip(findings.front, *places(findings.front), strict=True):
            label = label_of(row.candidate).replace(" ", "\n")
            axes.annotate(
                label, (cost, score), (-9, 5), textcoords="offset points", size=7, ha="right"
            )
        axes.set(xscale="log", xlabel=COST_TITLES[findings.cost])
        axes.set(ylabel=f"held-out {title(findings.metric)}, with its 95% interval")
        axes.margins(0.15)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: cost_label(findings.cost, x)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: shown(findings.metric, y)))
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")
        with replacing(path) as (draft,):
            figure.savefig(draft, format="png", dpi=120)
