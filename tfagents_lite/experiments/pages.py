"""Writes a report as HTML and CSV. Names come from users, so each format escapes them."""

from __future__ import annotations

import base64
import csv
import html
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.text import amount
from tfagents_lite.engine.evaluation import Evaluation, confidence_interval
from tfagents_lite.evaluation.review import Review, heading
from tfagents_lite.experiments import charts
from tfagents_lite.experiments.charts import AXES, Panel, printable
from tfagents_lite.experiments.curves import FINAL_SHARE

METHOD = (
    "Lines and final values are interquartile means over runs. Bands and intervals are 95% "
    "percentile bootstraps, which are too narrow under about five runs. A run's final value is its "
    f"mean over the last {FINAL_SHARE:.0%} of its steps. A run that stopped early keeps its last "
    "value. An unfinished one ends its group's curve, and gives a final value only if none has "
    "finished. Steps and seconds are medians."
)
REVIEW_METHOD = (
    "Each row is a run's exported policy, on episodes that had no part in choosing it. The "
    "baseline played the same episodes. Below a figure is its 95% interval. A limit is on the mean "
    "episode. Amber means that the interval reaches both sides of the limit, or of a gain of 0."
)
TRAINING_NOTE = (
    "These figures are of the episodes that chose the weights, so they can differ from those "
    "above. Their intervals are over runs with different seeds, and not over episodes."
)
DEPENDENCE_METHOD = (
    "How much the action changes when one input is shuffled among the observations, as a share of "
    "the change when all of them are. Inputs that go together can stand in for each other."
)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em;
       color: #222; background: #fff; overflow-wrap: anywhere }
img { width: 100% } table { border-collapse: collapse; width: 100% } .method { color: #555 }
th, td { padding: .3em .6em; border-bottom: 1px solid #ddd; text-align: right; vertical-align: top }
:is(th, td):first-child { text-align: left } td + td, th { white-space: nowrap }
section { overflow-x: auto } summary { min-width: 10em } small { color: #555 }
.good { color: #17692f } .unsure { color: #8a5a00 } .bad { color: #b3261e }
.verdict { background: #f3f5f8; padding: .2em 1em; margin-bottom: 1em }
"""


def _text(text: str) -> str:
    return html.escape(printable(text))


def _image(chart: bytes, about: str) -> str:
    return f'<img src="data:image/svg+xml;base64,{base64.b64encode(chart).decode()}" alt="{about}">'


def _row(cells: Iterable[str], tag: str = "td") -> str:
    return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"


def _judged(value: float, interval: tuple[float, float], verdict: str, kind: str) -> str:
    low, high = map(amount, interval)
    spread = f"{low} to {high}" if np.isfinite(interval[0]) else "one episode"
    return f'{amount(value)} <b class="{kind}">{verdict}</b><br><small>{spread}</small>'


def _gain_cell(result: Evaluation) -> str:
    if result.gain is None or not (interval := result.gain_interval):
        return ""
    verdict = ("better", "good") if interval[0] > 0 else ("unclear", "unsure")
    return _judged(result.gain, interval, *(("worse", "bad") if interval[1] < 0 else verdict))


def _cost_cell(result: Evaluation, name: str) -> str:
    if name not in result.cost_limit:
        return ""
    if np.isnan(result.mean_costs[name]):
        return "not measured"
    mean, limit = result.mean_costs[name], result.cost_limit[name]
    interval = confidence_interval(result.sums[name])
    kind = "bad" if mean > limit else "good" if interval[1] <= limit else "unsure"
    return _judged(mean, interval, f"{'over' if mean > limit else 'within'} {amount(limit)}", kind)


def _reviews(panel: Panel) -> Iterator[str]:
    """Yields the verdicts on the runs that had a baseline or a limit."""
    every = [(s.label, run, x.evaluation) for s in panel.series for run, x in s.reviews.items()]
    label, run, first = every[0]
    where = heading(first, next(s.reviews[run] for s in panel.series if run in s.reviews).held_out)
    yield f'<div class="verdict"><p>{_text(label)}, in {_text(run)}. {where}</p>'
    yield from (f"<p><b>{_text(sentence)}</b></p>" for sentence in first.verdicts())
    names = sorted({name for *_, result in every for name in result.cost_limit})
    titles = ("Run", "Episodes", "Return", "Baseline", "Gain", *names)
    yield f"</div><section><table>{_row(map(_text, titles), 'th')}"
    for label, run, result in every:
        theirs = amount(result.baseline.mean_return) if result.baseline else ""
        start = f"{_text(label)}<br><small>{_text(run)}</small>", str(len(result.returns))
        judged = _gain_cell(result), *(_cost_cell(result, name) for name in names)
        yield _row((*start, amount(result.mean_return), theirs, *judged))
    yield f'</table></section><p class="method">{REVIEW_METHOD}</p>'


def _behaviour(run: str, review: Review) -> Iterator[str]:
    if review.episodes.get("policy"):
        yield f"<h3>One episode</h3><p>The first of those episodes, for {_text(run)}.</p>"
        yield _image(charts.episodes(review.episodes), "One episode, step by step")
    if review.dependence:
        yield f"<h3>What the policy depends on</h3><p>{DEPENDENCE_METHOD}</p>"
        yield _image(charts.dependence(review.dependence), "The action's dependence on each input")


def _section(panel: Panel) -> Iterator[str]:
    yield f"<h2>{_text(panel.task)}</h2>"
    if reviewed := [item for series in panel.series for item in series.reviews.items()]:
        yield from _reviews(panel)
        yield from _behaviour(*reviewed[0])
        yield f"<h3>Training</h3><p>{TRAINING_NOTE}</p>"
    about = "Curves against steps and against seconds, and final values"
    yield _image(charts.learning_curves([panel]), about)
    if names := sorted({name for s in panel.series[: charts.MOST_CURVES] for name in s.costs}):
        yield _image(charts.costs(panel, names), "Each cost during training, and its limit")
    titles = ("Setting", "Runs", "Steps", "Seconds", f"Final {panel.metric}", "95% interval")
    yield f"<section><table>{_row(map(_text, titles), 'th')}"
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
        yield _row(cells)
    yield "</table></section>"


def page(title: str, panels: Sequence[Panel]) -> bytes:
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>",
        *(line for panel in panels for line in _section(panel)),
        f'<p class="method">{METHOD}</p>',
        "</html>",
    ]
    return "\n".join(lines).encode()


def _cell(value: Any) -> str:
    """Formats a CSV cell, and escapes text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return "" if np.isnan(value) else f"{value:.10g}"
    text = printable(value)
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
