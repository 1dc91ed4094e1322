"""Calls Keras callbacks as `Model.fit` would, with one batch in each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.callbacks.ours import Callback, Tracked
from tfagents_lite.core.errors import Diverged, UsageError
from tfagents_lite.core.lazy import keras
from tfagents_lite.core.metrics import sign
from tfagents_lite.core.types import Progress


def _refusal(callback: Any) -> str:
    theirs = keras.callbacks
    if not isinstance(callback, theirs.Callback):
        return "it is no Keras callback. Wrap a function in keras.callbacks.LambdaCallback"
    if isinstance(callback, theirs.ModelCheckpoint) and callback.save_freq != "epoch":
        return (
            'updates are compiled, and not counted as batches. Use save_freq="epoch" and log_every'
        )
    reasons = {
        theirs.TensorBoard: "it needs compile(). With a logdir, fit writes the events itself",
        theirs.BackupAndRestore: "it would lose replay. With a logdir, an agent resumes",
        theirs.ProgbarLogger: "fit shows its own progress, unless verbose=0",
        theirs.SwapEMAWeights: "evaluation always uses the trained weights",
    }
    return next((why for kind, why in reasons.items() if isinstance(callback, kind)), "")


def _monitored(callback: Any) -> str | None:
    if isinstance(callback, keras.callbacks.ModelCheckpoint) and not callback.save_best_only:
        return None
    return getattr(callback, "monitor", None)


def _direct(callback: Any, rising: bool) -> None:
    """Resolves a callback's `mode="auto"` to "max" if `rising`, and otherwise to "min"."""
    mode = getattr(callback, "mode", None)
    if mode == "auto":
        callback.mode = "max" if rising else "min"
    elif mode is None and rising and isinstance(callback, keras.callbacks.ModelCheckpoint):
        # In older Keras, ModelCheckpoint keeps no mode, and has already read "auto" as "min".
        callback.monitor_op = np.greater
        callback.best = -math.inf if callback.best == math.inf else callback.best


class Driver:
    """Calls Keras callbacks during `fit`.

    Every epoch's logs have every metric, with NaN for those not measured in that epoch. A callback
    that monitors a metric sees only the epochs that measured it, so its patience counts
    evaluations.

    Args:
        first_epoch: The number of epochs that the run has had in earlier calls and processes.
        finalize: Gives the weights their final values, before the callbacks see the end.
    """

    def __init__(
        self, callbacks: Any, agent: Any, first_epoch: int, finalize: Callable[[], None]
    ) -> None:
        self._first_epoch, self._finalize = first_epoch, finalize
        given = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
        for callback in given:
            if why := _refusal(callback):
                raise UsageError(f"{type(callback).__name__} cannot work with an agent: {why}.")
            if isinstance(callback, Callback):
                callback.agent = agent
        self.options = {x.option: x.project for x in given if isinstance(x, Tracked)}
        self.history = keras.callbacks.History()
        self._callbacks, self._model = [*given, self.history], agent.model
        self._model.stop_training = self.stopped_on_nan = False

    @property
    def monitors_evaluation(self) -> bool:
        return any((_monitored(x) or "").startswith("eval/") for x in self._callbacks)

    def _check_monitors(self, names: Sequence[str]) -> None:
        for callback in self._callbacks:
            if (name := _monitored(callback)) is None:
                # A checkpoint that saves every epoch needs no direction, but Keras asks for one.
                if isinstance(callback, keras.callbacks.ModelCheckpoint):
                    _direct(callback, rising=sign(callback.monitor) > 0)
                continue
            if name not in names and not name.startswith("info/"):
                unevaluated = " Evaluation on an instance needs an eval_env." * name.startswith(
                    "eval/"
                )
                raise UsageError(
                    f"{type(callback).__name__} monitors {name!r}, which is not logged."
                    f"{unevaluated} Set monitor to one of {', '.join(sorted(names))}."
                )
            if name.endswith(("/return", "/success_rate", "error", "/total")):
                _direct(callback, rising=sign(name) > 0)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)

    def run(
        self, reports: Iterator[Progress], names: Sequence[str], params: Mapping[str, Any]
    ) -> Iterator[Progress]:
        """Passes the reports on, until they end or a callback stops training."""
        self._check_monitors(names)
        self._call("set_model", self._model)
        self._call("set_params", dict(params))
        self._call("on_train_begin", {})
        logs: dict[str, float] = dict.fromkeys(names, math.nan)
        epoch, begun = self._first_epoch, False
        while not self._model.stop_training:
            if not begun:
                self._call("on_epoch_begin", epoch, {})
                self._call("on_train_batch_begin", 0, {})
                begun = True
            try:
                progress = next(reports, None)
            except Diverged:
                self._call("on_train_batch_end", 0, {"loss": math.nan})
                if self._model.stop_training:
                    self.stopped_on_nan = True
                    self._call("on_train_end", logs)
                raise
            if progress is None:
                break
            if progress.metrics:
                known = dict.fromkeys([*names, *self.history.history], math.nan)
                logs = known | {"step": progress.steps} | progress.metrics
                self._end_epoch(epoch, logs)
                epoch, begun = epoch + 1, False
            yield progress
            if progress.steps >= progress.total_steps:
                break
        self._finalize()
        self._call("on_train_end", logs)

    def _end_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        measured = {name: value for name, value in logs.items() if not math.isnan(value)}
        loss = {"loss": measured["loss/total"]} if "loss/total" in measured else {}
        self._call("on_train_batch_end", 0, measured | loss)
        if evaluated := {
            name: value for name, value in measured.items() if name.startswith("eval/")
        }:
            self._call("on_test_begin", {})
            self._call("on_test_end", evaluated)
        for name in logs.keys() - self.history.history.keys():  # Such as a rare `info` entry.
            self.history.history[name] = [math.nan] * (epoch - self._first_epoch)
        for callback in self._callbacks:
            if isinstance(callback, keras.callbacks.CSVLogger) and callback.keys is None:
                callback.keys = sorted(logs)  # Or it would add an empty val_ column for each.
            if _monitored(callback) in (None, *measured):
                callback.on_epoch_end(epoch, logs)
