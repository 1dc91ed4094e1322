"""Calls Keras callbacks as `Model.fit` would, with one batch in each epoch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.callbacks.ours import Callback, Tracked
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import keras
from tfagents_lite.core.metrics import sign
from tfagents_lite.core.progress import Progress, TrainerCallback
from tfagents_lite.trainer.loop import Trainer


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


def _set_mode(callback: Any, rising: bool) -> None:
    """Resolves a callback's `mode="auto"` to "max" if `rising`, and otherwise to "min"."""
    mode = getattr(callback, "mode", None)
    if mode == "auto":
        callback.mode = "max" if rising else "min"
    elif mode is None and rising and isinstance(callback, keras.callbacks.ModelCheckpoint):
        # In older Keras, ModelCheckpoint keeps no mode, and has already read "auto" as "min".
        callback.monitor_op = np.greater
        callback.best = -math.inf if callback.best == math.inf else callback.best


class KerasCallbacks(TrainerCallback):
    """Calls Keras callbacks during `fit`.

    Every epoch's logs have every metric, with NaN for those not measured in that epoch. A callback
    that monitors a metric sees only the epochs that measured it, so its patience counts
    evaluations.

    Attributes:
        options: The options that the callbacks stand for, such as `mlflow`.
    """

    def __init__(self, callbacks: Any, agent: Any, trainer: Trainer, verbose: int) -> None:
        self._trainer, self._verbose = trainer, int(bool(verbose))
        given = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
        for callback in given:
            if why := _refusal(callback):
                raise UsageError(f"{type(callback).__name__} cannot work with an agent: {why}.")
            if isinstance(callback, Callback):
                callback.agent = agent
        self.options = {x.option: x.project for x in given if isinstance(x, Tracked)}
        self.history = keras.callbacks.History()
        self._callbacks, self._model = [*given, self.history], agent.model
        self._model.stop_training = self._in_epoch = False

    @property
    def stop_training(self) -> bool:
        return self._model.stop_training

    @property
    def monitors_evaluation(self) -> bool:
        return any((_monitored(x) or "").startswith("eval/") for x in self._callbacks)

    def _check_monitors(self, names: Sequence[str]) -> None:
        from_the_env = ("info/", "eval/info/", "eval/cost") if "eval/return" in names else "info/"
        for callback in self._callbacks:
            if (name := _monitored(callback)) is None:
                # A checkpoint that saves every epoch needs no direction, but Keras asks for one.
                if isinstance(callback, keras.callbacks.ModelCheckpoint):
                    _set_mode(callback, rising=sign(callback.monitor) > 0)
                continue
            if name not in names and not name.startswith(from_the_env):
                hint = " Evaluation on an instance needs an eval_env."
                unevaluated = hint if name.startswith("eval/") else ""
                raise UsageError(
                    f"{type(callback).__name__} monitors {name!r}, which is not logged."
                    f"{unevaluated} Set monitor to one of {', '.join(sorted(names))}."
                )
            if (
                name.endswith(("/return", "/success_rate", "/gain", "error", "/total"))
                or "eval/cost" in name
            ):
                _set_mode(callback, rising=sign(name) > 0)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)

    def on_start(self, until: int) -> None:
        trainer, period = self._trainer, self._trainer.job.config.log_every
        self._names = trainer.logs.names()
        self._check_monitors(self._names)
        # As in Keras, the epochs before this call count too.
        self._epoch = self._first_epoch = trainer.logs.points
        epochs = math.ceil(max(until - trainer.runners.steps, 0) / period) if period else None
        epochs = epochs and self._first_epoch + epochs
        self._logs: dict[str, float] = dict.fromkeys(self._names, math.nan)
        self._call("set_model", self._model)
        self._call("set_params", {"verbose": self._verbose, "epochs": epochs, "steps": 1})
        self._call("on_train_begin", {})

    def on_stretch_begin(self) -> None:
        if not self._in_epoch:
            self._call("on_epoch_begin", self._epoch, {})
            self._call("on_train_batch_begin", 0, {})
            self._in_epoch = True

    def on_progress(self, progress: Progress) -> None:
        if progress.metrics:
            known = dict.fromkeys([*self._names, *self.history.history], math.nan)
            self._logs = known | {"step": progress.steps} | progress.metrics
            self._end_epoch(self._epoch, self._logs)
            self._epoch, self._in_epoch = self._epoch + 1, False

    def on_end(self) -> None:
        self._in_epoch = False
        self._trainer.finalize_weights()
        self._call("on_train_end", self._logs)

    def stops_on_nan(self) -> bool:
        """Reports a NaN loss, and returns whether a callback such as `TerminateOnNaN` stopped."""
        if not self._in_epoch:
            return False
        self._call("on_train_batch_end", 0, {"loss": math.nan})
        if self.stop_training:
            self._call("on_train_end", self._logs)
        return self.stop_training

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
