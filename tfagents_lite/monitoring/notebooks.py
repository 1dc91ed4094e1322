"""HTML for a notebook's cells. It needs no widgets, and is saved with the notebook."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterable, Mapping

import numpy as np

_LINES = {"episode/return": ("training", "#4c78a8"), "eval/return": ("evaluation", "#f58518")}
_WITHOUT_EPISODES = {"loss/total": ("loss", "#4c78a8")}
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 510, 24, 180


def text(words: object) -> str:
    return f"<div>{html.escape(str(words))}</div>"


def bar(steps: int, total: int) -> str:
    return f'<progress value="{steps}" max="{max(total, 1)}" style="width:520px"></progress>'


def animation(gif: bytes) -> str:
    return f'<img alt="An episode" src="data:image/gif;base64,{base64.b64encode(gif).decode()}">'


def curve(rows: Iterable[Mapping[str, float]]) -> str:
    """Plots the logged returns against steps as SVG, or the loss if no return was logged."""
    rows, lines = list(rows), {}
    for choices in (_LINES, _WITHOUT_EPISODES):
        points = {
            look: [(row["step"], row[name]) for row in rows if np.isfinite(row.get(name, np.nan))]
            for name, look in choices.items()
        }
        if lines := {look: np.array(found) for look, found in points.items() if found}:
            break
    if not lines:
        return ""
    every = np.concatenate(list(lines.values()))
    low, high = every.min(0), every.max(0)

    def label(x: int, y: int, words: str, anchor: str = "end", colour: str = "currentColor") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="grey"/>',
        label(_LEFT - 6, _TOP + 8, f"{high[1]:,.5g}"),
        label(_LEFT - 6, _BOTTOM, f"{low[1]:,.5g}"),
        label(_LEFT, _BOTTOM + 15, f"{low[0]:,.0f}", "start"),
        label(_RIGHT, _BOTTOM + 15, f"{high[0]:,.0f} steps"),
    ]
    for i, ((name, colour), line) in enumerate(lines.items()):
        shares = (line - low) / np.where(high > low, high - low, 1)
        places = shares * [_RIGHT - _LEFT, _TOP - _BOTTOM] + [_LEFT, _BOTTOM]
        # The first point is repeated so that a single point is visible.
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in [places[0], *places])
        stroke = f'stroke="{colour}" stroke-width="2" stroke-linecap="round"'
        parts += [f'<polyline points="{path}" fill="none" {stroke}/>']
        parts += [label(_LEFT + 70 * i, 14, name, "start", colour)]
    return f'<div><svg width="520" height="200" font-size="12">{"".join(parts)}</svg></div>'
