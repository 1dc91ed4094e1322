"""What a run reports while it trains, and the callbacks that it reports to."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Progress:
    """The progress that a run reports during training."""

    steps: int
    total_steps: int
    updates: int
    steps_per_second: float
    mean_return: float | None  # The mean return of recent training episodes.
    eval_mean_return: float | None  # The mean return of the latest evaluation.
    metrics: dict[str, float]  # What was logged at this step, if anything.


class TrainerCallback:
    """Follows `Trainer.fit`, as the progress bar and the user's Keras callbacks do.

    `fit` trains in stretches of about half a second, and calls its callbacks between them.
    """

    @property
    def stop_training(self) -> bool:
        """Whether the run should end at the current step, with a checkpoint and an export."""
        return False

    def on_start(self, until: int) -> None:
        """Called once the envs are connected, with the step at which training will end."""

    def on_stretch_begin(self) -> None:
        """Called before each stretch of training."""

    def on_progress(self, progress: Progress) -> None:
        """Called after each stretch of training, and its evaluation, logging and checkpoint."""

    def on_end(self) -> None:
        """Called after the last stretch, and before the final checkpoint and the export."""
