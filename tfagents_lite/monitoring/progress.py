"""Displays a run's progress: a bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

from tfagents_lite.core.types import Progress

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


def display(reports: Iterator[Progress]) -> None:
    """Shows reports until they end."""
    if not sys.stderr.isatty():
        due = 0.0
        for progress in reports:
            if time.monotonic() >= due or progress.steps >= progress.total_steps:
                due = time.monotonic() + SECONDS_BETWEEN_LINES
                words = f"step {progress.steps:,} of {progress.total_steps:,}", _describe(progress)
                print(": ".join(filter(None, words)), flush=True)
        return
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
