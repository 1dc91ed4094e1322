"""Displays a run's progress: a bar on a terminal, a curve in a notebook, plain lines elsewhere."""

from __future__ import annotations

import importlib
import logging
import sys
import time
from typing import Any

from tqdm import tqdm

from tfagents_lite.core.process import in_notebook
from tfagents_lite.core.progress import Progress, TrainerCallback
from tfagents_lite.core.text import amount
from tfagents_lite.monitoring import notebooks

SECONDS_BETWEEN_LINES = 10


class NoticeHandler(logging.Handler):
    """Prints notices above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


def _describe(progress: Progress) -> str:
    returns = {"return": progress.mean_return, "eval": progress.eval_mean_return}
    returns["error"] = progress.metrics.get("held_out/error")
    parts = [f"{name} {amount(value)}" for name, value in returns.items() if value is not None]
    if progress.steps_per_second:
        left = max(progress.total_steps - progress.steps, 0) / progress.steps_per_second
        parts += [f"{progress.steps_per_second:,.0f} steps/s", f"{tqdm.format_interval(left)} left"]
    return ", ".join(parts)


def _count(progress: Progress) -> str:
    words = f"step {progress.steps:,} of {progress.total_steps:,}", _describe(progress)
    return ": ".join(filter(None, words))


class ProgressDisplay(TrainerCallback):
    """Shows each report in the way that suits where the program runs. Close it afterwards."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._cell: Any = None
        self._rows: list[dict[str, float]] = []
        self._next_time = 0.0

    def on_progress(self, progress: Progress) -> None:
        if in_notebook():
            self._show_in_cell(progress)
        elif sys.stderr.isatty():
            self._show_on_bar(progress)
        elif self._is_due(progress, SECONDS_BETWEEN_LINES):
            print(_count(progress), flush=True)

    def _is_due(self, progress: Progress, seconds_between: float) -> bool:
        if due := time.monotonic() >= self._next_time or progress.steps >= progress.total_steps:
            self._next_time = time.monotonic() + seconds_between
        return due

    def _show_in_cell(self, progress: Progress) -> None:
        if progress.metrics:
            self._rows.append(progress.metrics | {"step": progress.steps})
        if not self._is_due(progress, 0.25):
            return
        page = notebooks.bar(progress.steps, progress.total_steps)
        page += notebooks.text(_count(progress)) + notebooks.curve(self._rows)
        shown = {"text/html": page, "text/plain": _count(progress)}
        if self._cell:
            self._cell.update(shown, raw=True)
        else:
            self._cell = importlib.import_module("IPython.display").DisplayHandle()
            self._cell.display(shown, raw=True)

    def _show_on_bar(self, progress: Progress) -> None:
        if self._bar is None:
            layout = "{percentage:3.0f}%|{bar}| {n:,}/{total:,}{postfix}"
            total = max(progress.total_steps, 1)
            self._bar = tqdm(total=total, bar_format=layout, dynamic_ncols=True)
        self._bar.n = min(progress.steps, self._bar.total)
        self._bar.set_postfix_str(_describe(progress))

    def on_end(self) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
