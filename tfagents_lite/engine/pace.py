"""Sizes calls of the loop to about half a second, and measures its speed."""

from __future__ import annotations

SECONDS_PER_CALL = 0.5


class Pace:
    """Measures speed over steady calls, which excludes the first and any up to the first update."""

    def __init__(self) -> None:
        self.unrolls = 1
        self.recent = 0.0  # Steps per second, smoothed over a few seconds.
        self._all, self._steady = [0, 0.0], [0, 0.0]

    def note(
        self, steps: int, seconds: float, per_unroll: int, was_learning: bool, learning: bool
    ) -> None:
        settled = self._all[0] > 0 and was_learning == learning
        for tally in (self._all, self._steady) if settled and learning else (self._all,):
            tally[0] += steps
            tally[1] += seconds
        if not settled or not steps:
            self.unrolls, self.recent = 1, 0.0
            return
        speed = steps / seconds
        self.recent += (speed - self.recent) * (min(seconds / 3, 1) if self.recent else 1)
        self.unrolls = max(1, min(8 * self.unrolls, int(SECONDS_PER_CALL * speed / per_unroll)))

    @property
    def overall(self) -> float:
        """Steps per second over the steady calls, or over all calls if none was steady."""
        steps, seconds = self._steady if self._steady[0] else self._all
        return steps / seconds if steps else 0.0
