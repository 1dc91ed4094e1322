"""The options that agents share. Each agent's own Config extends some of these."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.options import option, options
from tfagents_lite.core.run_config import RunConfig


def tenth_of(total_steps: int) -> int:
    return max(total_steps // 10, 1000)


def usual_eval_period(total_steps: int) -> int:
    return min(tenth_of(total_steps), 250_000)


def named_functions(values: Mapping[str, Any]) -> list[str]:
    """Returns the options that stand for a function of the user's, and not for one of our names."""
    given = filter(values.get, FUNCTION_OPTIONS)
    return [name for name in given if name != "distribution" or not values[name].isidentifier()]


# fmt: off
@options
class Config(RunConfig):
    """The options that every agent has. Each agent's own Config extends it."""

    num_envs: int = option(8, "Envs per process.", low=1, fixed=True, high=2**20)
    unroll_length: int = option(5, "Steps per env between calls of learn.", low=1)
    gamma: float = option(0.99, "The discount factor per step.", low=0, high=1)
    clip_rewards: bool = option(False, "Learn from rewards clipped to [-1, 1].")
    reward_scale: float = option(1.0, "Learn from rewards times this.", above=0, fixed=True)
    normalize_returns: bool = option(
        False, "Divide rewards by the running spread of discounted returns.", fixed=True)
    center_returns: bool = option(
        False, "With normalize_returns, learn values relative to the mean discounted return.",
        fixed=True)
    normalize_observations: bool = option(
        False, "Standardize observations by running statistics, apart from images of bytes.",
        fixed=True)
    center_images: bool = option(
        False, "Subtract each pixel's running mean from images, which removes a still background.",
        fixed=True)

    optimizer: str = option("adam", "The update rule.", choices=("adam", "rmsprop"), fixed=True)
    learning_rate: float = option(3e-4, "The optimizer's learning rate.", low=0)
    anneal_learning_rate: bool = option(
        False, "Lower the learning rate linearly to 0 over the run.")
    optimizer_epsilon: float = option(
        1e-8, "The optimizer's epsilon. Adam adds it to the square root, and RMSProp adds it "
        "inside.", above=0)
    rmsprop_decay: float = option(0.99, "Decay of RMSProp's mean square.", low=0, high=1)
    max_grad_norm: float = option(0.5, "Global gradient clip; 0 turns it off.", low=0)
    input_penalty: float = option(
        0.0, "A group lasso on observed numbers that are drawn afresh at each step, so that those "
        "which are only noise drop out. It is a share of the learning rate.", low=0)

    torso: str = option(
        "auto", "Network for images and grids; conv1d reads [time, features] windows.",
        choices=("auto", "mlp", "small", "grid", "board", "light", "pooled", "nature", "unreal",
                 "resnet", "conv1d"), fixed=True)
    network: str = option("", "module:function that returns your own Keras torso.", fixed=True)
    hidden_sizes: tuple[int, ...] | None = option(
        None, "Sizes of the dense layers, after any convolutions. auto suits the torso.", low=1,
        fixed=True, high=2**20)
    row_size: int = option(
        32, "Units in the layers that each row of a set, or node of a graph, goes through.", low=2,
        high=2**15, fixed=True)
    graph_rounds: int = option(
        4, "Rounds in which a graph's nodes hear from their neighbours.", low=1, high=100,
        fixed=True)
    activation: str = option(
        "auto", "Activation of the dense layers. auto: relu after convolutions, and otherwise "
        "tanh.", choices=("auto", "relu", "tanh", "elu"), fixed=True)
    layer_norm: bool = option(
        False, "Apply layer normalization to each dense layer's output.", fixed=True)
    initializer: str = option(
        "orthogonal", "uniform draws weights and biases in +-1/sqrt(fan-in). fan_in does too, but "
        "starts a policy's last layer smaller.", choices=("orthogonal", "fan_in", "uniform"),
        fixed=True)

    imitation_weight: float = option(
        1.0, "With a baseline, how firmly the policy is held to it once it has been cloned, as a "
        "share of the learning rate.", low=0)
    imitation_fraction: float = option(
        0.8, "Share of the run over which the hold to the baseline fades.", above=0)

    pool_size: int = option(
        10, "In a turn-based game, the earlier policies that are kept as opponents.", low=0,
        high=1000, fixed=True)
    pool_every: int = option(25_000, "Steps between additions to the pool of opponents.", low=1)
    pool_share: float = option(
        0.5, "Share of the games against the pool of opponents. The rest are against the current "
        "policy.", low=0, high=1)
    opponent_epsilon: float = option(
        0.1, "Chance that an opponent in self-play makes a random move.", low=0, high=1)

    def rebatched(self, num_envs: int) -> dict[str, Any]:
        """Returns option changes that keep the steps per unroll when an env fixes `num_envs`."""
        times = max(round(self.num_envs / num_envs), 1)
        return {"num_envs": num_envs, "unroll_length": self.unroll_length * times}

    @classmethod
    def in_reward_units(cls, given: Mapping[str, Any]) -> bool:
        """Whether the user has given a number that is meant in the units of the env's rewards.
        No preset then normalizes them."""
        return False

    def with_periods(self) -> Self:
        """Returns a copy with auto checkpoint and log periods derived from `total_steps`."""
        automatic: dict[str, Any] = {
            "checkpoint_every": min(tenth_of(self.total_steps), 500_000),
            "log_every": min(max(self.total_steps // 100, 100), 50_000),
        }
        return dataclasses.replace(
            self, **{k: v for k, v in automatic.items() if getattr(self, k) is None}
        )

    @property
    def eval_period(self) -> int:
        """Steps between the points at which an evaluation is due."""
        return usual_eval_period(self.total_steps) if self.eval_every is None else self.eval_every

    @property
    def imitates(self) -> bool:
        """Whether the policy starts as a clone of the baseline, and not from trained weights."""
        return bool(self.baseline) and not (self.init_from or self.offline)

    @property
    def clones_baseline(self) -> bool:
        """False for an agent with no policy network, which can only be held near its baseline."""
        return True

    @classmethod
    def is_offline(cls, values: Mapping[str, Any]) -> bool:
        """Whether an agent with these option values learns from a dataset alone."""
        return False

    @property
    def offline(self) -> bool:
        return self.is_offline(vars(self))

    @property
    def one_step(self) -> bool:
        """Whether the agent takes each row of logs for a decision of its own."""
        return False

    @property
    def actor_count(self) -> int:
        return 1

    @property
    def hindsight(self) -> bool:
        """Whether replayed steps are relabelled with other goals (hindsight experience replay)."""
        return False

    @property
    def overlapped(self) -> bool:
        """Whether envs that run in Python keep stepping while the agent learns."""
        return False

    @property
    def task(self) -> str:
        """The name of the env or dataset that the agent learns from, for messages."""
        return self.env

    @property
    def lstm_units(self) -> int:
        """The number of LSTM units, or 0 for a feed-forward network."""
        return 0

    @property
    def lstm_first(self) -> bool:
        """Whether the dense layers follow the LSTM, and read its input beside its output."""
        return False

    @property
    def encoder_size(self) -> int:
        """The features per picture of an encoder that all networks share, or 0 for none."""
        return 0

    @property
    def critics_batch_norm(self) -> bool:
        """Whether the networks that take an action have batch normalization."""
        return False

    @property
    def bonus_weight(self) -> float | None:
        """The weight of the exploration bonus, or None if the first rewards decide on it."""
        return 0.0

    @property
    def weight_noise(self) -> float:
        """The initial noise scale of noisy layers, or 0 for plain layers."""
        return 0.0

    @property
    def usual_batch_size(self) -> int:
        """The approximate number of steps in a batch, used to choose the number of threads."""
        return vars(self).get("batch_size") or 64


SELF_PLAY_OPTIONS = ("opponent", "pool_size", "pool_every", "pool_share", "opponent_epsilon")
BASELINE_OPTIONS = ("baseline", "imitation_weight", "imitation_fraction", "cost_limit")
FUNCTION_OPTIONS = ("dynamics_function", "reward_function", "cost_function", "distribution")
SET_OPTIONS = ("choose", "max_rows", "max_edges")
NETWORK_OPTIONS = ("torso", "network", "hidden_sizes", "activation", "layer_norm", "initializer",
                   "input_penalty", "row_size", "graph_rounds")


@options
class RecurrentConfig(Config):
    """For agents that can have an LSTM."""

    recurrent: bool = option(
        False, "Add an LSTM over the features, last action and last reward.", fixed=True)
    lstm_size: int = option(128, "Units in the LSTM.", low=1, fixed=True, high=2**15)

    @property
    def lstm_units(self) -> int:
        return self.lstm_size if self.recurrent else 0


@options
class CuriosityConfig(Config):
    """For agents that can explore by a bonus. It reads the torso of their `network`."""

    curiosity: float | None = option(
        0.0, "Weight of a bonus for reaching what is new; 0.05 is usual. auto uses "
        "it if rewards prove rare in the first few thousand steps.", low=0, high=1000, fixed=True)

    @property
    def bonus_weight(self) -> float | None:
        return self.curiosity

    @property
    def curious_under_penalties(self) -> bool:
        """Whether auto starts the bonus where every step costs the same. A new critic is then
        optimistic about whatever it has not seen, which most agents explore better by."""
        return False


@options
class DistributionConfig(Config):
    """For agents whose policy is a distribution that the user may choose."""

    distribution: str = option(
        "", "The policy's distribution over Box actions: gaussian, which is the default; beta; "
        "mixture; or module:function, from [batch, size] numbers to a distribution of TensorFlow "
        "Probability. All but the first need the tfp extra.", fixed=True)
    distribution_size: int | None = option(
        None, "How many numbers your distribution's function takes. auto: two for each entry of a "
        "Box or else one, and for other actions their logits.", low=1, high=2**20, fixed=True)


@options
class ReplayConfig(Config):
    """The options of an agent that keeps a replay.

    Example:
        >>> @tl.options
        ... class Config(tl.replay.ReplayConfig):
        ...     replay_capacity: int = 50_000
    """

    replay_capacity: int = option(
        100_000, "Steps that the replay buffer holds, per process.", low=1, fixed=True)
    warmup_steps: int = option(
        1_000, "Steps stored before replay is used, per process. Unless it is given, it is at most "
        "half of the run.", low=0)
    checkpoint_replay: bool = option(
        True, "Save replay in checkpoints. Without it a resumed run refills it and is not exact.")


@options
class PrefillConfig(ReplayConfig):
    """For agents that can learn from another policy's steps."""

    prefill: str = option(
        "", "Start replay with these episodes, in any form that --dataset takes. They count as "
        "warm-up.", fixed=True)
    columns: dict[str, Any] = option(
        {}, """Your names for the logs' columns, as JSON: '{"observation": ["stock", "day"], """
        """"action": "order", "reward": "profit", "episode": "store"}'.""")


@options
class DatasetConfig(PrefillConfig):
    """For agents that learn from logs alone."""

    env: str = option("", "An optional env to evaluate on, which also gives the spaces.")
    dataset: str = option(
        "", "The logs: a CSV, Excel, JSON lines, Parquet or .npz file, a folder of them, or "
        "minari:ID.")
    observation_space: str = option(
        "", "Such as 'Box(0, 200, [2])'. Default: the env's, the dataset's own, or inferred.",
        fixed=True)
    action_space: str = option(
        "", "The action space, such as 'Discrete(7)'. By default it is the env's or the dataset's "
        "own, or else it is inferred.", fixed=True)
    validation_split: float = option(
        0.2, "Share of the episodes that is held out for evaluate --dataset.", low=0, high=0.9,
        fixed=True)
    estimate: bool = option(
        False, "End the run with an estimate from the held-out logs, and log eval/estimated_gain.")
    fingerprint: str = option("", "A hash of the steps that the run began with.", fixed=True)

    @classmethod
    def is_offline(cls, values: Mapping[str, Any]) -> bool:
        return True

    @property
    def task(self) -> str:
        return self.dataset or self.env

    @property
    def warns_of_one_step_logs(self) -> bool:
        return not self.one_step

    def refuse_options_of_the_other_mode(self) -> None:
        """For an agent that learns either from an env or from logs alone."""
        for name in ("observation_space", "action_space", "estimate"):
            if getattr(self, name) and not self.offline:
                raise UsageError(f"--{name} is for a run that learns from a --dataset.")
        if self.prefill and self.offline:
            raise UsageError("Give logs as --dataset, to learn from them alone, or as --prefill.")


@options
class MultiAgentConfig(Config):
    """For agents that can play a PettingZoo game."""

    players: str = option(
        "auto", "In a PettingZoo game: one policy for all, or a learner for each. auto shares one "
        "if all have the same spaces.", choices=("auto", "shared", "independent"), fixed=True)


@options
class OverlapConfig(Config):
    """For agents that can learn from steps that slightly older weights took."""

    overlap: bool = option(
        False, "Step the envs while learning. Acting then lags the weights by one unroll.")

    @property
    def overlapped(self) -> bool:
        return self.overlap


@options
class AsyncConfig(Config):
    """For agents that can train from asynchronous threads."""

    actors: int = option(
        1, "Asynchronous actor-learner threads, which divide the envs and replay between them.",
        low=1, fixed=True, high=1024)

    @property
    def actor_count(self) -> int:
        return self.actors

    def rebatched(self, num_envs: int) -> dict[str, Any]:
        """Returns option changes for one actor, with an unroll as large as each actor's was."""
        times = max(round(self.num_envs / self.actors / num_envs), 1)
        return {"actors": 1, "num_envs": num_envs, "unroll_length": self.unroll_length * times}
# fmt: on
