"""Turns a checkpoint of a TF1 original into a run folder."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.api import runs
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.types import Array, Location
from tfagents_lite.saving.folder import RunFolder, checked_path
from tfagents_lite.settings.presets import for_trained_policy
from tfagents_lite.settings.resolving import resolve_run

Converted = tuple[dict[str, Array], dict[str, Any]]  # Weights by our names; options they imply.


# fmt: off
@options
class ImportOptions(Options):
    """Turns a TF1 checkpoint into a run folder with an export, to evaluate or train further."""

    agent: str = option(
        "unreal", "The TF1 agent that wrote the checkpoint.", choices=("unreal", "dqn"))
    checkpoint: str = option("", "The TF1 checkpoint's folder, or its prefix.")
    env: str = option("", "The env that it was trained on.")
    env_kwargs: dict[str, Any] = option({}, "Arguments for the env, as JSON.")
    wrappers: str = option("", "Wrappers for the env, as for training.")
    logdir: str = option("", "The run folder to make.")
# fmt: on


class _Checkpoint:
    """Finds variables by how their names end, since the originals' scopes vary."""

    def __init__(self, location: str) -> None:
        self.prefix = _find_prefix(checked_path(location, "checkpoint"))
        self._reader = self._read(lambda: tf.train.load_checkpoint(self.prefix))
        # UNREAL's shared network is net_-1, which sorts before its threads' copies.
        self._names = sorted(self._reader.get_variable_to_shape_map())

    def _read(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (ValueError, RuntimeError, IndexError, tf.errors.OpError) as error:
            raise UsageError(f"--checkpoint: {self.prefix} cannot be read: {error}") from None

    def find(self, *endings: str) -> str | None:
        return next(
            (n for n in self._names for end in endings if f"/{n}".endswith(f"/{end}")), None
        )

    def get(self, *endings: str) -> Array:
        if (name := self.find(*endings)) is None:
            raise UsageError(f"--checkpoint: {self.prefix} has no {endings[0]}. Is --agent right?")
        return self._read(lambda: self._reader.get_tensor(name))


def _find_prefix(path: Path) -> str:
    if not path.is_dir():
        prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path))
        if Path(f"{prefix}.index").exists() or Path(prefix).exists():
            return prefix
    # The folder's `checkpoint` file names paths on the machine that trained, so go by step.
    elif indexes := list(path.glob("*.index")):
        newest = max(indexes, key=lambda p: [int(n) for n in re.findall(r"\d+", p.name)])
        return str(newest.with_suffix(""))
    elif latest := tf.train.latest_checkpoint(str(path)):
        return latest
    raise UsageError(f"--checkpoint={path}: there is no TensorFlow checkpoint here.")


def _numbered(part: str, arrays: list[Array]) -> dict[str, Array]:
    return {f"weights/{part}/{i}": array for i, array in enumerate(arrays)}


def _unreal(saved: _Checkpoint) -> Converted:
    def layers(*names: str) -> list[Array]:
        return [saved.get(f"{kind}_{name}") for name in names for kind in "Wb"]

    weights = _numbered("network/torso", layers("base_conv1", "base_conv2", "base_fc1"))
    kernel = saved.get(
        "basic_lstm_cell/kernel", "basic_lstm_cell/weights", "BasicLSTMCell/Linear/Matrix"
    )
    bias = saved.get("basic_lstm_cell/bias", "basic_lstm_cell/biases", "BasicLSTMCell/Linear/Bias")
    units = len(bias) // 4
    weights |= _numbered("network/lstm", [kernel[:-units], kernel[-units:], bias])
    weights |= _numbered("network/policy", layers("base_fc_p"))
    weights |= _numbered("network/value", layers("base_fc_v"))
    # An original that was trained without a task has no head for it.
    implied = {
        "pixel_control": bool(saved.find("W_pc_fc1")),
        "reward_prediction": bool(saved.find("W_rp_fc1")),
    }
    if implied["pixel_control"]:
        v_kernel, v_bias, a_kernel, a_bias = layers("pc_deconv_v", "pc_deconv_a")
        maps = [np.concatenate([v_kernel, a_kernel], 2), np.concatenate([v_bias, a_bias])]
        weights |= _numbered("pixel_control", [*layers("pc_fc1"), *maps])
    if implied["reward_prediction"]:
        weights |= _numbered("reward_prediction", layers("rp_fc1"))
    return weights, implied | {"lstm_size": units, "actors": 1}


def _dqn(saved: _Checkpoint) -> Converted:
    def layers(*names: str) -> list[Array]:
        return [
            saved.get(f"action_q_func/{n}/{kind}") for n in names for kind in ("weights", "biases")
        ]

    hidden = layers("layer1", "layer2")
    weights = _numbered("network/torso", hidden) | _numbered("network/q", layers("q_vals"))
    return weights, {"hidden_sizes": [len(bias) for bias in hidden[1::2]]}


def convert(agent: str, checkpoint: str) -> Converted:
    return {"unreal": _unreal, "dqn": _dqn}[agent](_Checkpoint(checkpoint))


def import_tf1(
    agent: str, checkpoint: Location, env: Any, logdir: Location, **options: Any
) -> runs.Run:
    """Makes a run at step 0 with the checkpoint's weights, under the `tf1` preset, and exports it.

    Args:
        agent: "unreal" or "dqn".
        checkpoint: The TF1 checkpoint's folder, or its prefix.
        env: The env that the checkpoint was trained on.
        logdir: The run folder to make.
        **options: The options of `train`.

    Returns:
        The run, as from `train`.

    Example:
        >>> tl.import_tf1("unreal", "tf1/checkpoints", "lite/Maze-v0", "runs/tf1")  # doctest: +SKIP
    """
    asked = ImportOptions(agent=agent, checkpoint=checkpoint, logdir=logdir)  # type: ignore[arg-type]
    for flag, value in (("checkpoint", asked.checkpoint), ("env", env), ("logdir", asked.logdir)):
        if not value:
            raise UsageError(f"--{flag} is required.")
    if RunFolder(logdir).config.exists():
        raise UsageError(f"--logdir={asked.logdir} already holds a run. Use a new folder.")
    weights, implied = convert(agent, asked.checkpoint)
    resolved = resolve_run(
        agent, {"preset": "tf1", **implied, **options, "env": env, "logdir": logdir}
    )
    weights["weights/rewards/extremes"] = np.zeros(4, np.float32)  # No reward has been seen yet.
    trained = for_trained_policy(resolved.job.config)
    job = resolved.job.with_options(**{k: x for k, x in trained.items() if k not in options})
    with runs.opened_trainer(resolved._replace(job=job, weights=weights)) as trainer:
        trainer.fit(until=0)
    return runs.finished(logdir)
