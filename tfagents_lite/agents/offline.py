"""The base of the agents that learn from logged episodes alone."""

from __future__ import annotations

from typing import Any, ClassVar

from tfagents_lite.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from tfagents_lite.agents.pictures import IMAGE
from tfagents_lite.core.config import BASELINE_OPTIONS, SELF_PLAY_OPTIONS, DatasetConfig
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Key, Presets, Unroll
from tfagents_lite.ops import keys
from tfagents_lite.replay import samplers

# fmt: off
UNUSED: tuple[str, ...] = (
    *SELF_PLAY_OPTIONS, *BASELINE_OPTIONS, "fingerprint", "num_envs", "unroll_length",
    "updates_per_unroll", "replay_capacity", "warmup_steps", "checkpoint_replay", "prefill",
    "prioritized", "priority", "priority_alpha", "priority_beta", "her", "her_share",
    "random_warmup", "overlap", "input_penalty", "curiosity", "image_shift",
)


@options
class OfflineConfig(DatasetConfig, OffPolicyConfig):
    unused = UNUSED

    total_steps: int = option(20_000, "Number of gradient updates.", low=0)
    num_envs: int = 1
    unroll_length: int = 1
    batch_size: int = 256
    max_grad_norm: float = 0.0
    initializer: str = "fan_in"
    activation: str = "relu"


_ANY = dict(learning_rate=1e-3, anneal_learning_rate=True)
_PIXELS = dict(IMAGE | _ANY, learning_rate=2.5e-4, batch_size=64, total_steps=50_000)
PRESETS: Presets = {
    "vector": dict(_ANY, hidden_sizes=(128, 128), layer_norm=True),
    "grid": dict(_ANY, torso="small", layer_norm=True),
    "image": _PIXELS,
    "atari": dict(_PIXELS, clip_rewards=True),
}
# fmt: on


class OfflineAgent(OffPolicyAgent):
    """The base of agents that learn from a dataset, and need no env. A step is one update.

    A subclass writes `build_policy`, `build_learner`, `policy` and `update`, as for
    `OffPolicyAgent`. Its normalizers are fitted to the dataset before the first update, and
    `replay` then holds the dataset.

    Example:
        >>> issubclass(tl.agents.IQL, tl.agents.OfflineAgent)
        True
    """

    Config: ClassVar[Any] = OfflineConfig
    config: Any
    search_space: ClassVar[dict[str, Any]] = {
        "learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
    }
    presets = PRESETS

    @property
    def window(self) -> int:  # type: ignore[override]
        return 1 + self.config.n_step

    def build_replay(self, steps: int = 1, store_state: bool = False) -> None:
        """Does nothing, because `replay` is made from the dataset."""

    def learn(self, unroll: Unroll, key: Key) -> None:
        size = self.config.batch_size
        start = samplers.uniform(self.replay, keys.fold_in(key, 0), size, self.window)
        self.update(self.sample(start, tf.ones([size])), keys.fold_in(key, 1))
