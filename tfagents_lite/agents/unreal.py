"""UNREAL (Jaderberg et al. 2016): a recurrent actor-critic with three auxiliary tasks.

Departures from the paper: envs run as one synchronous batch unless `actors` is above 1, and pixel
control and value replay share one replayed sequence. With `policy_replay`, the policy learns from
replay too, as in PGQL (O'Donoghue et al. 2017).
"""

from __future__ import annotations

import functools
from typing import NamedTuple, TypedDict

from tfagents_lite.agents.actor_critic import ActorCritic, ActorCriticConfig, Prediction, total_loss
from tfagents_lite.agents.pictures import ATARI, IMAGE
from tfagents_lite.core.config import AsyncConfig, ReplayConfig
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.losses import Loss, auxiliary, policy_gradient, value, weighted_sums
from tfagents_lite.losses.auxiliary import REWARD_FRAMES
from tfagents_lite.losses.returns import Transitions, boltzmann_returns, lambda_returns
from tfagents_lite.networks.distributions import masked
from tfagents_lite.networks.inputs import as_picture
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import jit, repeat, take, tree_map, when
from tfagents_lite.replay import samplers
from tfagents_lite.replay.buffer import Position

# The floor on the divisor of `pixel_control_relative`, since a still picture has no error to learn
# from.
SMALLEST_PIXEL_ERROR = 0.05


# fmt: off
@options
class UNREALConfig(ActorCriticConfig, ReplayConfig, AsyncConfig):
    """UNREAL: a conv-LSTM actor-critic with pixel control, value replay and reward prediction."""

    env: str = "lite/Maze-v0"
    total_steps: int = 150_000
    atari_frames: str = "rgb"
    unroll_length: int = 20
    learning_rate: float = 7e-4
    initializer: str = "fan_in"
    recurrent: bool = True
    lstm_size: int = 256
    shared_torso: bool | None = True
    replay_capacity: int = 16_000

    pixel_control: bool = option(True, "Learn to change each region of the picture.", fixed=True)
    pixel_control_weight: float = option(
        0.005, "Weight of the pixel control loss, which is summed over 400 cells.", low=0)
    pixel_control_relative: bool = option(
        False, "Divide that error by its own size, so that it counts however little changes.")
    pixel_control_gamma: float = option(0.9, "Discount of the pixel control task.", low=0, high=1)
    pixel_control_relu: bool = option(
        True, "Put a ReLU on the pixel control task's value and advantage maps.", fixed=True)
    value_replay: bool = option(True, "Also fit the value to replayed sequences.", fixed=True)
    value_replay_weight: float = option(0.5, "Weight of the value replay loss.", low=0)
    policy_replay: int = option(
        0, "Updates after each unroll in which replayed sequences train the policy too. Value "
        "replay then uses gae_lambda.", low=0, high=10**4)
    policy_replay_temperature: float = option(
        0.02, "Policy replay makes an action e times as likely for an advantage of this size, "
        "after any scaling of rewards. More explores more.", above=0)
    reward_prediction: bool = option(
        True, "Predict the sign of the next reward from three frames.", fixed=True)
    reward_prediction_weight: float = option(0.05, "Weight of the reward prediction loss.", low=0)
    reward_prediction_relative: bool = option(
        False, "Take that sign against the reward that most steps pay, such as a cost of living.")
    stored_state: bool = option(
        False, "Start a replayed sequence from the state it was acted with; else from zero.",
        fixed=True)
    sum_over_time: bool = option(False, "Sum losses over an unroll, as TF1 did; else average.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy_replay and not self.value_replay:
            raise UsageError("--policy_replay needs --value_replay. Give --policy_replay=0.")

    @property
    def curious_under_penalties(self) -> bool:
        return True


_ORIGINAL = dict(
    actors=8, num_envs=8, unroll_length=20, gamma=0.99, replay_capacity=16_000, warmup_steps=16_000,
    optimizer="rmsprop", rmsprop_decay=0.99, optimizer_epsilon=0.1, learning_rate=7e-4,
    anneal_learning_rate=True, max_grad_norm=40.0, sum_over_time=True, entropy_weight=0.001,
    value_weight=0.25, value_replay_weight=0.5, pixel_control_weight=0.05 * 0.5,
    reward_prediction_weight=1.0)
_PIXELS = dict(stored_state=True, pixel_control_relu=False, lstm_size=128, unroll_length=16,
               anneal_learning_rate=True, value_weight=0.25, value_replay_weight=0.25)
PRESETS: Presets = {
    "vector": dict(activation="relu", layer_norm=True, lstm_size=64, gae_lambda=0.95,
                   learning_rate=1e-3),
    "grid": dict(lstm_size=128, gae_lambda=0.95),
    "image": dict(IMAGE | _PIXELS, gae_lambda=0.95, entropy_weight=0.005, total_steps=300_000,
                  pixel_control_weight=0.005, reward_prediction_relative=True),
    # Grey frames let the same memory hold three times as many steps.
    "atari": dict(ATARI | _PIXELS, atari_frames="grey", torso="pooled", learning_rate=1e-3,
                  gae_lambda=0.9, entropy_weight=0.001, value_weight=0.5, value_replay_weight=0.5,
                  policy_replay=6, replay_capacity=288_000, pixel_control_relative=True,
                  pixel_control_weight=0.06, reward_prediction_weight=0.01, total_steps=1_500_000,
                  checkpoint_every=250_000),
    "Maze-v0": dict(normalize_returns=False, total_steps=150_000),
    "paper": dict(_ORIGINAL, total_steps=250_000_000, actors=32, num_envs=32,
                  replay_capacity=32 * 2_000, warmup_steps=32 * 2_000,
                  pixel_control_weight=0.001 * 0.5),
    "tf1": dict(_ORIGINAL, initializer="uniform"),
}
# fmt: on


class Sequence(NamedTuple):
    steps: Step  # [T + 1, B]
    transitions: Transitions
    weight: Tensor  # [T, B], each row's weight in the losses.
    mean_weight: Tensor  # [T, B], weights that sum to 1 even with `sum_over_time`.


class UnrealBatch(TypedDict, total=False):
    fresh: Sequence
    state: Tensor
    entropy_weight: Tensor
    replayed: Sequence  # For value replay and pixel control.
    replayed_state: Tensor
    frames: dict[str, Tensor]  # For reward prediction, as are `reward` and `reward_weight`.
    reward: Tensor
    reward_weight: Tensor


class UNREAL(ActorCritic):
    """A recurrent actor-critic with pixel control, value replay and reward prediction (Jaderberg
    et al. 2016).

    Example:
        >>> agent = tl.agents.UNREAL("lite/Maze-v0", value_replay=False)
    """

    Config = UNREALConfig
    config: UNREALConfig
    search_space = ActorCritic.search_space | {
        "pixel_control_weight": {"low": 1e-3, "high": 0.1, "log": True},
    }
    presets = PRESETS
    image_torso = "unreal"

    def build_policy(self) -> None:
        from tfagents_lite.networks.heads import PixelHead, RewardHead

        super().build_policy()
        config, spaces, torso = self.config, self.spaces, self.network.torso
        self.pixel_head = self.reward_head = None
        fixed_actions = spaces.actions.kind == "Discrete" and not spaces.chosen
        if config.pixel_control and spaces.picture and fixed_actions:
            sizes = self.network.width, spaces.actions.sizes[0]
            self.pixel_head = self.add_model(
                "pixel_control", lambda: PixelHead(config, *sizes, config.pixel_control_relu)
            )
            self.trained.append(self.pixel_head)
        if config.reward_prediction:
            # Without convolutions, reward prediction trains the torso's dense layers instead.
            self._encode = torso.encode if torso.convolutions else torso.call
            width = torso.encoded_width if torso.convolutions else torso.width
            self.reward_head = self.add_model(
                "reward_prediction", lambda: RewardHead(config, width)
            )
            self.trained.append(self.reward_head)

    def _reward_features(self, observation: dict[str, Tensor]) -> Tensor:
        """Returns the input of `reward_head`, from three observations [3, B]."""
        return self._encode(self.inputs(observation), training=True)

    def build_learner(self) -> None:
        super().build_learner()
        config = self.config
        self._replays = config.value_replay or self.pixel_head is not None
        self.replay = None
        if self._replays or config.reward_prediction:
            extras = {"state": self.state_size} if config.stored_state and self._replays else {}
            self.replay = self.add_replay(max(config.unroll_length, REWARD_FRAMES) + 1, extras)
        if config.pixel_control and self.pixel_head is None:
            needs = "Discrete actions" if self.spaces.picture else "images"
            notice = f"Pixel control needs {needs}, so UNREAL runs without it."
            self.shared("notice", lambda: log.warning(notice))

    def explore(self, step: Step, state: Tensor, key: Key) -> Decision:
        return super().explore(step, state, key)._replace(outputs={})

    def learn(self, unroll: Unroll, key: Key) -> None:
        def replay_again(i: Tensor) -> None:
            self.optimizer.minimize(self.replay_loss, self._replayed(keys.fold_in(key, 2 + i)))

        def update() -> None:
            self.optimizer.minimize(self.loss, self._batch(unroll, key))
            if self.config.policy_replay > 1:
                repeat(self.config.policy_replay - 1, replay_again)

        if self.replay is None:
            update()
        else:
            self.replay.add(unroll.after, dict.fromkeys(self.replay.extras, unroll.states[1:]))
            when(self.replay.ready(), update)

    def _sequence(self, steps: Step) -> Sequence:
        valid = ~steps.last[:-1]
        weight = mean_weight = self.mean_weights(valid)
        if self.config.sum_over_time:
            columns = self.num_envs * self.replicas.workers
            weight = tf.cast(valid, tf.float32) / columns
        return Sequence(steps, self.rewards.transitions(steps), weight, mean_weight)

    def _replayed(self, key: Key) -> UnrealBatch:
        """Draws a sequence from replay for each env, with the state to start it from."""
        replay, length = self.replay, self.config.unroll_length + 1
        assert replay is not None
        start = samplers.uniform(replay, key, self.num_envs, length)
        state = tf.zeros([1, self.num_envs, self.state_size])
        return UnrealBatch(
            replayed=self._sequence(replay.steps(start.window(length))),
            replayed_state=replay.extra("state", take(start, None)) if replay.extras else state,
        )

    def _batch(self, unroll: Unroll, key: Key) -> UnrealBatch:
        replay, count = self.replay, self.num_envs
        batch = UnrealBatch(fresh=self._sequence(unroll.steps), state=unroll.states[:1])
        anneal = self.config.anneal_entropy
        batch["entropy_weight"] = self.clock.annealed(self.config.entropy_weight, anneal)
        if self._replays:
            batch |= self._replayed(keys.fold_in(key, 0))
        if replay and self.config.reward_prediction:
            relative = self.config.reward_prediction_relative
            usual = auxiliary.usual_reward(unroll.after.reward) if relative else 0.0
            measure = functools.partial(auxiliary.beyond, usual=usual)
            start, found, base_rate = samplers.reward_skewed(
                replay, keys.fold_in(key, 1), count, REWARD_FRAMES + 1, measure
            )
            batch["frames"] = replay.steps(start.window(REWARD_FRAMES)).observation
            batch["reward"] = measure(replay.signals(start.ahead(REWARD_FRAMES)).reward[None])
            batch["reward_weight"] = self.mean_weights(found[None])
            self.metrics.add({"reward_prediction/base_rate": base_rate})
        return batch

    def loss(self, batch: UnrealBatch) -> Loss:
        """The actor-critic's loss on a fresh unroll, and the auxiliary tasks' on replay.

        Args:
            batch: The `fresh` and the `replayed` sequence, each with `steps`, `transitions` and
                `weight`; the first `state` and `replayed_state`; `entropy_weight`; and reward
                prediction's inputs.

        Returns:
            The loss, with the terms to log.
        """
        fresh, state = batch["fresh"], batch["state"][0]
        if self._replays:  # The fresh and the replayed sequences share one forward pass.
            replayed = batch["replayed"]
            steps = tree_map(lambda *xs: tf.concat(xs, 1), fresh.steps, replayed.steps)
            both, _ = self.forward(steps, tf.concat([state, batch["replayed_state"][0]], 0), True)
            halves = [tf.split(x, 2, 1) for x in both]
            predicted, again = (Prediction(*(half[i] for half in halves)) for i in (0, 1))
        else:
            predicted, _ = self.forward(fresh.steps, state, True)

        target = lambda_returns(fresh.transitions, predicted.value, self.config.gae_lambda)
        acted = take(predicted, slice(-1))
        rows = self.loss_terms(acted, fresh.steps.action[1:], target - acted.value, target)
        terms = weighted_sums(rows, fresh.weight)
        if self.config.value_replay:
            terms |= self._replay_terms(again, replayed)
        if self.pixel_head:
            maps = self.pixel_head(again.features)
            error = jit(lambda: self.pixel_error(maps, replayed.steps))
            terms |= weighted_sums({"loss/pixel_control": error}, replayed.weight)
            live = jit(lambda: auxiliary.live_share(tf.reshape(maps, [-1, *maps.shape[2:]])))
            terms |= weighted_sums({"pixel_control/live_units": live}, replayed.mean_weight)
        if self.reward_head:
            terms |= self._reward_terms(batch)
        return Loss(self.total(terms, batch["entropy_weight"]), terms)

    def replay_loss(self, batch: UnrealBatch) -> Loss:
        """The loss of each update of `policy_replay` but the first, which uses `loss`.

        Args:
            batch: The `replayed` sequence and its `replayed_state`, as for `loss`.

        Returns:
            The loss, with the terms to log.
        """
        predicted, _ = self.forward(batch["replayed"].steps, batch["replayed_state"][0], True)
        terms = self._replay_terms(predicted, batch["replayed"])
        value_loss = self.config.value_replay_weight * terms["loss/value_replay"]
        return Loss(terms["loss/policy_replay"] + value_loss, terms)

    def _replay_terms(self, predicted: Prediction, replayed: Sequence) -> dict[str, Tensor]:
        """Returns the losses of value replay and of any policy replay."""
        config, transitions, values = self.config, replayed.transitions, predicted.value
        if not config.policy_replay:
            error = value.squared_error(values[:-1], lambda_returns(transitions, values))
            return weighted_sums({"loss/value_replay": error}, replayed.weight)
        policy = self.distribution(predicted.parameters[:-1])
        log_prob = policy.log_prob(replayed.steps.action[1:])
        target = boltzmann_returns(
            transitions, values, log_prob, policy.entropy(), config.policy_replay_temperature,
            config.gae_lambda,
        )  # fmt: skip
        rows = {
            "loss/value_replay": value.squared_error(values[:-1], target),
            "loss/policy_replay": policy_gradient(log_prob, target - values[:-1]),
        }
        return weighted_sums(rows, replayed.weight)

    def _reward_terms(self, batch: UnrealBatch) -> dict[str, Tensor]:
        assert self.reward_head is not None
        features, reward = self._reward_features(batch["frames"]), batch["reward"][0]
        logits = self.reward_head(features)
        right = tf.argmax(logits, -1, tf.int32) == auxiliary.reward_class(reward)
        rows = {
            "loss/reward_prediction": auxiliary.reward_prediction(logits, reward),
            "reward_prediction/accuracy": tf.cast(right, tf.float32),
            "reward_prediction/live_units": auxiliary.live_share(features),
        }
        return weighted_sums(rows, batch["reward_weight"][0])

    def total(self, terms: dict[str, Tensor], entropy_weight: Tensor) -> Tensor:
        total = total_loss(terms, self.config.value_weight, entropy_weight)
        weights = {
            "loss/pixel_control": self.config.pixel_control_weight,
            "loss/value_replay": self.config.value_replay_weight,
            "loss/policy_replay": 1.0,
            "loss/reward_prediction": self.config.reward_prediction_weight,
        }
        if self.config.pixel_control_relative and self.pixel_head:
            shares = self.replicas.local * self.replicas.workers
            size = tf.stop_gradient(terms["loss/pixel_control"]) * shares
            weights["loss/pixel_control"] /= tf.maximum(size, SMALLEST_PIXEL_ERROR)
        for name, weight in weights.items():
            total += weight * terms.get(name, 0.0)
        return total

    def _pixel_change(self, steps: Step) -> Tensor:
        field = self.spaces.picture
        assert field is not None
        frames = self.inputs.picture(field, steps.observation[field.name])
        return auxiliary.pixel_change(tf.reshape(frames, [*steps.first.shape, *frames.shape[1:]]))

    def pixel_error(self, maps: Tensor, steps: Step) -> Tensor:
        """Returns the pixel control loss: n-step Q-learning with each cell's change as reward."""
        assert self.pixel_head is not None
        q = self.pixel_head.q_values(maps)
        mask = self.spaces.mask(steps.observation)
        best = tf.reduce_max(masked(q, None if mask is None else mask[:, :, None, None]), -1)
        discount = tf.where(steps.terminal[1:], 0.0, self.config.pixel_control_gamma)
        transitions = Transitions(self._pixel_change(steps), discount, steps.last[1:])
        target = lambda_returns(transitions, best)
        return auxiliary.pixel_control(q[:-1], steps.action[1:], target)

    def summaries(self, step: Step, state: Tensor) -> dict[str, Tensor]:
        """The latest frame, how it just changed, and the Q map of the action that changed it."""
        field, head, replay = self.spaces.picture, self.pixel_head, self.replay
        length = self.config.unroll_length + 1
        if not (field and head and replay and samplers.starts(replay, length) > 0):
            return {}
        start = Position(replay.written[None] - length, tf.zeros([1], tf.int64))
        steps = replay.steps(start.window(length))
        state = replay.extra("state", start) if replay.extras else tf.zeros_like(state[:1])
        predicted, _ = self.forward(steps, state)
        change = self._pixel_change(steps)[:, 0]
        t = tf.argmax(tf.reduce_sum(change, [1, 2]) * tf.cast(~steps.last[:-1, 0], tf.float32))
        q = value.select(head.q_values(head(predicted.features))[t], steps.action[t + 1])[0]
        frame = as_picture(field, steps.observation[field.name][t + 1])[0]
        frame = frame if frame.shape[-1] == 3 else frame[..., -1:]
        panels = [frame, change[t, ..., None], q[..., None]]
        panels = [tf.nn.relu(x) / (tf.reduce_max(tf.abs(x)) + 1e-8) * tf.ones([3]) for x in panels]
        panels = [tf.image.resize(x, (160, 160), "nearest") for x in panels]
        framed = [tf.pad(x, [[2, 2], [2, 2], [0, 0]], constant_values=0.5) for x in panels]
        return {"pixel_control/frame_change_q": tf.concat(framed, 1)}
