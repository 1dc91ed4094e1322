"""Keras callbacks that have access to the agent."""

from __future__ import annotations

import time
from typing import Any

from tfagents_lite.core.lazy import keras


class Callback(keras.callbacks.Callback):
    """A Keras callback that also has the live agent.

    Attributes:
        agent: Set by `fit`. Any of its methods but `fit`, `act` and `observe` may be called.

    Example:
        >>> class Snapshots(tl.callbacks.Callback):
        ...     def on_epoch_end(self, epoch, logs=None):
        ...         self.agent.save(f"snapshots/{self.agent.steps}")
    """

    agent: Any = None


class StopAfter(Callback):
    """Ends `fit` at the first logged point after some time.

    Args:
        seconds: The time limit, counted from the start of training.

    Example:
        >>> callbacks = [tl.callbacks.StopAfter(seconds=3600)]
    """

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds

    def on_train_begin(self, logs: Any = None) -> None:
        self._deadline = time.monotonic() + self.seconds

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if time.monotonic() >= self._deadline:
            self.model.stop_training = True


class Tracked(Callback):
    """Sets an experiment tracker's option for one call of `fit`."""

    option: str
    project: str


class MLflow(Tracked):
    """Records settings, metrics and any export in MLflow, as `--mlflow` does.

    Args:
        experiment: The experiment's name. If you have started an MLflow run, that run is used.

    Example:
        >>> callbacks = [tl.callbacks.MLflow("inventory")]
    """

    def __init__(self, experiment: str = "tfagents_lite") -> None:
        super().__init__()
        self.option, self.project = "mlflow", experiment


class WandB(Tracked):
    """Records settings, metrics and any export in Weights & Biases, as `--wandb` does.

    Args:
        project: The project's name. If you have started a run by `wandb.init`, that run is used.

    Example:
        >>> callbacks = [tl.callbacks.WandB("inventory")]
    """

    def __init__(self, project: str = "tfagents_lite") -> None:
        super().__init__()
        self.option, self.project = "wandb", project
