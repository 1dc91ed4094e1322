"""The exceptions that a user may see, and the library's logger."""

import difflib
import logging
from collections.abc import Collection, Iterable

log = logging.getLogger("tfagents_lite")


class UsageError(ValueError):
    """A request that cannot be served. The message names the cause and the fix.

    Example:
        >>> try:
        ...     tl.agents.PPO("CartPole-v1", gama=0.9)
        ... except tl.UsageError as error:
        ...     print(error)
        There is no option --gama here. Did you mean --gamma?
    """


class TrainingError(RuntimeError):
    """A fault that stopped a run: a broken env, a diverged loss, a full disk.

    Example:
        >>> issubclass(tl.TrainingError, RuntimeError)
        True
    """


class Diverged(TrainingError):
    """A loss or a weight is no longer finite."""


class Aborted(Exception):
    """Leaves an unroll or an evaluation midway, because the run was asked to stop."""


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Returns a "Did you mean" sentence with the closest known word, or "" if none is close."""
    near = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{near[0]}?" if near else ""


# Stable-Baselines3's names for our options, where fuzzy matching would not find ours.
_ALSO_CALLED = {
    "n_steps": "unroll_length", "train_freq": "unroll_length", "n_epochs": "epochs",
    "gradient_steps": "updates_per_unroll", "buffer_size": "replay_capacity",
    "learning_starts": "warmup_steps", "ent_coef": "entropy_weight", "vf_coef": "value_weight",
    "clip_range": "clip", "target_kl": "kl_stop", "tau": "target_rate", "lr": "learning_rate",
    "target_update_interval": "target_period", "net_arch": "hidden_sizes",
}  # fmt: skip


OFFLINE = "To learn from logs alone, use train_iql, train_cql, train_td3bc or train_bc."


def suggest_option(name: str, known: Collection[str]) -> str:
    if name == "dataset" and "total_steps" in known:
        also = " --prefill starts this agent's replay from logs." if "prefill" in known else ""
        return f" This agent needs an env. {OFFLINE}{also}"
    ours = _ALSO_CALLED.get(name, name)
    return suggest(ours if ours in known else name, known, "--")
