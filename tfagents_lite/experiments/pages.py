"""Renders a report as HTML, PNG and CSV. Names come from users, so each format escapes them."""

from __future__ import annotations

import base64
import csv
import html
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.types import Array
from tfagents_lite.experiments.curves import FINAL_SHARE

AXES = ("steps", "seconds")
# A chart shows only this many of the best groups, each in its own colour. The tables show all.
MOST_CURVES = 10
MOST_CHARTS = 40  # The most charts in the PNG.
METHOD = (
    "Lines and final values are interquartile means over runs. Bands and intervals are 95% "
    "percentile bootstraps, which are too narrow under about five runs. A run's final value is its "
    f"mean over the last {FINAL_SHARE:.0%} of its steps. A run that stopped early keeps its last "
    "value. An unfinished one ends its group's curve, and gives a final value only if none has "
    "finished. Steps and seconds are medians."
)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em;
       color: #222; background: #fff; overflow-wrap: anywhere }
img { width: 100% } table { border-collapse: collapse; width: 100% } .method { color: #555 }
th, td { padding: .3em .6em; border-bottom: 1px solid #ddd; text-align: right; vertical-align: top }
:is(th, td):first-child { text-align: left } td + td, th { white-space: nowrap }
section { overflow-x: auto } summary { min-width: 10em }
"""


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


class Panel(NamedTuple):
    task: str
    metric: str
    series: list[Series]


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(_printable(text), width, max_lines=3, placeholder=" ...")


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
    labels = [_wrapped(f"{s.label} (unfinished)" if s.unfinished else s.label, 36) for s in shown]
    finals.set_yticks(range(len(shown)), labels)
    finals.set(xlabel="final", ylim=(len(shown) - 0.5, -0.5))
    finals.yaxis.tick_right()
    for number, label in enumerate(finals.get_yticklabels()):
        label.set_color(f"C{number}")


def _tick_label(x: float) -> str:
    return f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k" if x >= 1e4 else f"{x:g}"


def _draw(panels: Sequence[Panel], kind: str) -> bytes:
    matplotlib = import_extra("matplotlib", "report", "A report")
    from matplotlib.figure import Figure

    style = {
        "text.parse_math": False, "text.usetex": False, "svg.fonttype": "none",
        "svg.hashsalt": "report", "axes.grid": True, "grid.alpha": 0.3, "axes.spines.top": False,
    }  # fmt: skip
    heights = [
        max(3.4, 1 + sum(0.3 + 0.17 * min(len(s.label) // 30, 2) for s in p.series[:MOST_CURVES]))
        for p in panels
    ]
    buffer = io.BytesIO()
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # A missing glyph is harmless on the page, where the browser draws the text.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((13, sum(heights)), layout="constrained")
        rows = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)
        for row, panel in zip(rows.flat, panels, strict=True):
            _chart(row, panel)
        anonymous = {"Date": None} if kind == "svg" else {}
        figure.savefig(buffer, format=kind, dpi=100, metadata=anonymous)
    return buffer.getvalue()


def picture(panels: Sequence[Panel]) -> bytes:
    return _draw(panels[:MOST_CHARTS], "png")


def _text(text: str) -> str:
    return html.escape(_printable(text))


def _section(panel: Panel) -> Iterator[str]:
    chart = base64.b64encode(_draw([panel], "svg")).decode()
    yield f'<h2>{_text(panel.task)}</h2><img src="data:image/svg+xml;base64,{chart}" '
    yield 'alt="Curves against steps and against seconds, and final values">'
    titles = ("Setting", "Runs", "Steps", "Seconds", f"Final {panel.metric}", "95% interval")
    yield f"<section><table><tr>{''.join(f'<th>{_text(title)}</th>' for title in titles)}</tr>"
    for series in panel.series:
        centre, low, high = series.final
        runs = "<br>".join(map(_text, series.runs))
        unfinished = f" ({series.unfinished} unfinished)" if series.unfinished else ""
        cells = (
            f"<details><summary>{_text(series.label)}</summary>{runs}</details>",
            f"{len(series.runs)}{unfinished}",
            f"{series.steps:,.0f}",
            f"{series.seconds:,.0f}",
            f"{centre:.4g}",
            "needs two runs" if np.isnan(low) else f"{low:.4g} to {high:.4g}",
        )
        yield f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
    yield "</table></section>"


def page(title: str, panels: Sequence[Panel]) -> bytes:
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>",
        f'<p class="method">{METHOD}</p>',
        *(line for panel in panels for line in _section(panel)),
        "</html>",
    ]
    return "\n".join(lines).encode()


def _cell(value: Any) -> str:
    """Formats a CSV cell, and escapes text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return "" if np.isnan(value) else f"{value:.10g}"
    text = _printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def table(panels: Sequence[Panel]) -> bytes:
    """Returns the CSV file: the final values first, then each curve's points."""
    every = [
        ((p.task, s.label, p.metric, len(s.runs), s.unfinished), s)
        for p in panels
        for s in p.series
    ]
    rows = [("final", *start, s.steps, s.seconds, *s.final) for start, s in every]
    for start, series in every:
        for axis, (places, estimates) in series.bands.items():
            for place, estimate in zip(places, estimates.T, strict=True):
                where = (place if axis == name else np.nan for name in AXES)
                rows.append((f"by_{axis}", *start, *where, *estimate))
    text = io.StringIO()
    text.write(f"kind,task,setting,metric,runs,unfinished,{','.join(AXES)},iqm,low,high\r\n")
    # Text is quoted, so that a spreadsheet set to split at semicolons starts no cell inside it.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()
