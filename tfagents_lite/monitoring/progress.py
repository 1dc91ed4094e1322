"""Displays a run's progress: a bar on a terminal, a curve in a notebook, plain lines elsewhere."""

from __future__ import annotations

import importlib
import logging
import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

from tfagents_lite.core.process import in_notebook
from tfagents_lite.core.types import Progress
from tfagents_lite.monitoring import notebooks

SECONDS_BETWEEN_LINES = 10


class NoticeHandler(logging.Handler):
    """Prints notices above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


def _describe(progress: Progress) -> str:
    returns = {"return": progress.mean_return, "eval": progress.eval_mean_return}
    returns["error"] = progress.metrics.get("held_out/error")
    parts = [f"{name} {value:.4g}" for name, value in returns.items() if value is not None]
    if progress.steps_per_second:
        left = max(progress.total_steps - progress.steps, 0) / progress.steps_per_second
        parts += [f"{progress.steps_per_second:,.0f} steps/s", f"{tqdm.format_interval(left)} left"]
    return ", ".join(parts)


def _count(progress: Progress) -> str:
    words = f"step {progress.steps:,} of {progress.total_steps:,}", _describe(progress)
    return ": ".join(filter(None, words))


def display(reports: Iterator[Progress]) -> None:
    """Shows reports until they end."""
    (_in_cell if in_notebook() else _on_bar if sys.stderr.isatty() else _in_lines)(reports)


def _in_cell(reports: Iterator[Progress]) -> None:
    show = importlib.import_module("IPython.display").DisplayHandle()
    rows, due, draw = [], 0.0, show.display
    for progress in reports:
        rows += [progress.metrics | {"step": progress.steps}] if progress.metrics else []
        if time.monotonic() >= due or progress.steps >= progress.total_steps:
            page = notebooks.bar(progress.steps, progress.total_steps)
            page += notebooks.text(_count(progress)) + notebooks.curve(rows)
            draw({"text/html": page, "text/plain": _count(progress)}, raw=True)
            due, draw = time.monotonic() + 0.25, show.update


def _in_lines(reports: Iterator[Progress]) -> None:
    due = 0.0
    for progress in reports:
        if time.monotonic() >= due or progress.steps >= progress.total_steps:
            due = time.monotonic() + SECONDS_BETWEEN_LINES
            print(_count(progress), flush=True)


def _on_bar(reports: Iterator[Progress]) -> None:
    layout = "{percentage:3.0f}%|{bar}| {n:,}/{total:,}{postfix}"
    bar = None
    try:
        for progress in reports:
            bar = bar or tqdm(
                total=max(progress.total_steps, 1), bar_format=layout, dynamic_ncols=True
            )
            bar.n = min(progress.steps, bar.total)
            bar.set_postfix_str(_describe(progress))
    finally:
        if bar is not None:
            bar.close()
