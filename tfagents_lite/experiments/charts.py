"""Draws a report's charts with matplotlib."""

from __future__ import annotations

import functools
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.types import Array
from tfagents_lite.evaluation.review import Review
from tfagents_lite.experiments.curves import Curve

AXES = ("steps", "seconds")
# A chart shows only this many of the best groups, each in its own colour. The tables show all.
MOST_CURVES = 10
MOST_CHARTS = 40  # The most charts in the PNG.
MOST_INPUTS = 10  # The most inputs in the chart of a policy's dependence.
_REFERENCE = {"color": "#444", "linestyle": "--", "linewidth": 1.2}


class Series(NamedTuple):
    """A group of runs. An estimate is an interquartile mean and the two ends of its interval."""

    label: str
    runs: list[str]
    unfinished: int
    steps: float
    seconds: float
    final: Array
    # For each axis, the x positions and the estimates [3, positions] at them.
    bands: dict[str, tuple[Array, Array]]
    reviews: dict[str, Review]  # By run, for those that had a baseline or a limit.
    # By each limited cost's name, its limit and each run's estimate of it during training.
    costs: dict[str, tuple[float, list[Curve]]]


class Panel(NamedTuple):
    task: str
    metric: str
    series: list[Series]
    references: dict[str, float]  # The baselines' values or the limits, to draw across the curves.


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=3, placeholder=" ...")


def _chart(figure: Any, panel: Panel) -> None:
    shown = panel.series[:MOST_CURVES]
    *curves, finals = figure.subplots(1, 3, width_ratios=(3, 3, 2))
    more = f", the best {len(shown)} of {len(panel.series)}" if panel.series[MOST_CURVES:] else ""
    figure.suptitle(_wrapped(panel.task + more, 110), x=0.01, ha="left", weight="bold")
    for number, series in enumerate(shown):
        colour, (centre, low, high) = f"C{number}", series.final
        for axes, (places, (line, *ends)) in zip(curves, series.bands.values(), strict=True):
            axes.plot(places, line, color=colour, marker="o" if len(places) == 1 else "")
            axes.fill_between(places, *ends, color=colour, alpha=0.15, linewidth=0)
        finals.hlines(number, low, high, color=colour, linewidth=7, alpha=0.35)
        finals.plot(centre, number, "o", color=colour)
    for axes, name in zip(curves, AXES, strict=True):
        axes.set(xlabel=name, ylabel=_wrapped(panel.metric, 40), xlim=(0, None))
        axes.xaxis.set_major_formatter(lambda x, _: _tick_label(x))
        for label, value in panel.references.items():
            axes.axhline(value, label=_wrapped(label, 36), **_REFERENCE)
    for value in panel.references.values():
        finals.axvline(value, **_REFERENCE)
    if panel.references:
        curves[0].legend()
    labels = [_wrapped(f"{s.label} (unfinished)" if s.unfinished else s.label, 36) for s in shown]
    finals.set_yticks(range(len(shown)), labels)
    finals.set(xlabel="final", ylim=(len(shown) - 0.5, -0.5))
    finals.yaxis.tick_right()
    for number, label in enumerate(finals.get_yticklabels()):
        label.set_color(f"C{number}")


def _tick_label(x: float) -> str:
    return f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k" if x >= 1e4 else f"{x:g}"


def _rendered(height: float, draw: Callable[[Any], None], kind: str = "svg") -> bytes:
    matplotlib = import_extra("matplotlib", "report", "A report")
    from matplotlib.figure import Figure

    style = {
        "text.parse_math": False, "text.usetex": False, "svg.fonttype": "none",
        "svg.hashsalt": "report", "axes.grid": True, "grid.alpha": 0.3, "axes.spines.top": False,
    }  # fmt: skip
    buffer = io.BytesIO()
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # A missing glyph is harmless on the page, where the browser draws the text.
        warnings.filterwarnings("ignore", "Glyph")
        draw(figure := Figure((13, height), layout="constrained"))
        anonymous = {"Date": None} if kind == "svg" else {}
        figure.savefig(buffer, format=kind, dpi=100, metadata=anonymous)
    return buffer.getvalue()


def learning_curves(panels: Sequence[Panel], kind: str = "svg") -> bytes:
    """Draws each panel's curves against steps and against seconds, and its final values."""
    panels = panels[:MOST_CHARTS]
    heights = [
        max(3.4, 1 + sum(0.3 + 0.17 * min(len(s.label) // 30, 2) for s in p.series[:MOST_CURVES]))
        for p in panels
    ]

    def draw(figure: Any) -> None:
        rows = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)
        for row, panel in zip(rows.flat, panels, strict=True):
            _chart(row, panel)

    return _rendered(sum(heights), draw, kind)


def costs(panel: Panel, names: Sequence[str]) -> bytes:
    """Draws each run's costs during training, in its group's colour, with their limits."""

    def draw(figure: Any) -> None:
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            own = {
                i: s.costs[name]
                for i, s in enumerate(panel.series[:MOST_CURVES])
                if name in s.costs
            }
            for number, (_, curves) in own.items():
                for curve in curves:
                    axes.plot(curve.steps, curve.values, color=f"C{number}", linewidth=1)
            for limit in sorted({limit for limit, _ in own.values()}):
                axes.axhline(limit, label=f"limit {limit:g}", **_REFERENCE)
            axes.set(xlabel="steps", ylabel=_wrapped(f"{name} in an episode", 30), xlim=(0, None))
            axes.xaxis.set_major_formatter(lambda x, _: _tick_label(x))
            axes.legend()

    return _rendered(2.8, draw)


def episodes(played: Mapping[str, Mapping[str, Mapping[str, list[float]]]]) -> bytes:
    """Draws one chart for each series of an episode, with a line for each player."""
    kinds, own = ("action", "reward", "observation", "info"), played["policy"]
    shown = [(kind, name) for kind in kinds for name in own.get(kind, ())]
    rows = math.ceil(len(shown) / 2)

    def draw(figure: Any) -> None:
        grid = list(figure.subplots(rows, 2, sharex=True, squeeze=False).flat)
        for axes, (kind, name) in zip(grid, shown, strict=False):
            for who, colour in (("baseline", "#999"), ("policy", "C0")):
                if values := played.get(who, {}).get(kind, {}).get(name):
                    line = np.cumsum(values) if kind == "reward" else values
                    axes.plot(line, color=colour, label=who, linewidth=1.3, drawstyle="steps-post")
            titles = {"reward": "return so far", "action": name}
            axes.set_title(_wrapped(titles.get(kind, f"{kind}: {name}"), 60), loc="left", size=10)
        for axes in grid[len(shown) :]:
            axes.set_axis_off()
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
        figure.supxlabel("step of the episode", size=10)

    return _rendered(0.8 + 1.5 * rows, draw)


def dependence(shares: Mapping[str, float]) -> bytes:
    """Draws a bar for each of the inputs that the policy depends on most."""
    names = list(shares)[:MOST_INPUTS]

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.barh(range(len(names)), [shares[name] for name in names], 0.6)
        axes.set_yticks(range(len(names)), list(map(functools.partial(_wrapped, width=40), names)))
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:.0%}")

    return _rendered(0.7 + 0.3 * len(names), draw)
