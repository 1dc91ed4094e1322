"""A VAE model of an env: it encodes an observation and an action as a Gaussian latent, and decodes
the next observation and the reward.

An image is predicted as its difference from the mean image, because a decoder that is busy drawing
a still background learns to ignore the latent. A vector is predicted as its standardized change,
because the vector itself barely changes in one step.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tfagents_lite.agents.base import Agent
from tfagents_lite.core.config import BASELINE_OPTIONS, SELF_PLAY_OPTIONS, SET_OPTIONS, ReplayConfig
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.spaces import Field
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.losses.prediction import prediction_error
from tfagents_lite.monitoring import trajectories
from tfagents_lite.networks.distributions import Distribution, masked, parameter_count
from tfagents_lite.networks.inputs import code, decode
from tfagents_lite.networks.moments import RunningMeanStd
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import expand_like, jit, repeat, take, tree_map
from tfagents_lite.replay import samplers
from tfagents_lite.replay.buffer import Position
from tfagents_lite.serving.loading import BehaviourPolicy

ROLLOUT = 8  # Steps shown in TensorBoard.
# The latent starts with a low variance and no KL penalty. Otherwise its noise drowns the little
# information that it carries at first, and the decoder learns to ignore it.
_FIRST_LOG_VARIANCE = -6.0
Observation = dict[str, Tensor]


# fmt: off
@options
class VAEConfig(ReplayConfig):
    """VAE: learns to predict an env's next observation and reward."""

    unused = (
        *SET_OPTIONS, "row_size", "graph_rounds",
        "gamma", "clip_rewards", "reward_scale", "normalize_returns", "terminal_on_life_loss",
        "eval_every", "eval_episodes", "eval_max_steps", "stop_at_return", "eval_env",
        "eval_env_kwargs", *SELF_PLAY_OPTIONS, *BASELINE_OPTIONS,
    )

    env: str = "lite/Maze-v0"
    total_steps: int = 50_000
    num_envs: int = 16
    unroll_length: int = 4
    eval_episodes: int = 0
    learning_rate: float = 1e-3
    anneal_learning_rate: bool = True
    max_grad_norm: float = 100.0
    normalize_observations: bool = True
    center_images: bool = True
    activation: str = "relu"
    replay_capacity: int = 50_000

    policy: str = option(
        "", "A run whose exploring policy collects the data. Default: random actions.", fixed=True)
    latent_size: int = option(32, "Dimensions of the latent.", low=1, fixed=True, high=2**15)
    decoder_size: int = option(
        128, "Units in the decoder's first layer.", low=1, fixed=True, high=2**15)
    kl_weight: float = option(0.5, "Weight of the KL divergence from a standard normal.", low=0)
    kl_warmup: float = option(
        0.25, "Share of the run over which the KL weight rises from 0.", low=0, high=1)
    error_weight: float = option(
        1.0, "Weight of the errors, which are summed over entries. Few entries need more.", low=0)
    batch_size: int = option(32, "Transitions in an update.", low=1, high=2**31 - 1)
    updates_per_unroll: int = option(4, "Updates after each unroll.", low=1, high=10**6)


PRESETS: Presets = {
    "vector": dict(hidden_sizes=(128, 128), error_weight=100.0, batch_size=128, latent_size=16),
    "grid": dict(error_weight=100.0),
    "image": dict(torso="unreal"),
    "Maze-v0": dict(total_steps=20_000),
    "atari": dict(torso="unreal", atari_frames="stack", total_steps=200_000, error_weight=10.0),
}
# fmt: on


class VAE(Agent):
    """Learns to predict an env's next observation and reward. It has no policy: `model` and the
    export take an observation and an `action`.

    Example:
        >>> agent = tl.agents.VAE("CartPole-v1", latent_size=8)
    """

    Config = VAEConfig
    config: VAEConfig
    presets = PRESETS
    general_purpose = has_policy = reads_sets = False

    def build_policy(self) -> None:
        from tfagents_lite.applications.world_model.decoders import Decoder

        config = self.config
        self.fields = self.inputs.fields
        heads = {"mean": (config.latent_size, 1.0), "log_variance": (config.latent_size, 0.01)}
        self._encoder = self.add_network("encoder", heads, takes_action=True)
        width, zeros = config.decoder_size, self.spaces.zeros(1)

        def first_layer() -> Any:
            layers = [keras.Input((config.latent_size,)), keras.layers.Dense(width, "relu")]
            return keras.Sequential(layers)

        def decoder(name: str, shape: Any, image: bool = False) -> Any:
            return self.add_model(f"decoder/{name}", lambda: Decoder(width, tuple(shape), image))

        self._first = self.add_model("decoder/first", first_layer)
        shapes = {f.name: tuple(code(f, zeros[f.name]).shape[1:]) for f in self.fields}
        self._decoders = {
            f.name: decoder(f.name, shapes[f.name], f.kind == "image") for f in self.fields
        }
        self._decoders["reward"] = decoder("reward", ())
        self.trained = [self._encoder, self._first, *self._decoders.values()]
        vectors = {f.name: shapes[f.name] for f in self.fields if f.kind == "vector"}
        self.moments = {
            name: self.add_model(f"changes/{name}", functools.partial(RunningMeanStd, shape))
            for name, shape in (vectors | {"reward": ()}).items()
        }

    def build_learner(self) -> None:
        self.optimizer = self.add_optimizer(self.trained)
        self.replay = self.add_replay(2)
        other = self.config.policy
        self._behaviour = BehaviourPolicy(other, self.spaces) if other else None
        self.state_size = self._behaviour.state_size if self._behaviour else 0

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        actions, batch = self.spaces.actions, step.first.shape[0]
        if self._behaviour:
            state = tf.where(step.first[:, None], 0.0, state)
            action, state = self._behaviour(step, state, keys.integers(key, [2], 2**31))
            return Decision(actions.from_env(action), {}, state)
        if actions.kind == "Box":
            return Decision(keys.uniform(key, [batch, actions.width], -1.0, 1.0), {}, state)
        logits = tf.zeros([batch, parameter_count(actions)])
        logits = masked(logits, self.spaces.mask(step.observation))
        return Decision(Distribution(actions, logits).choose(key), {}, state)

    def encode(self, observation: Observation, action: Tensor, training: bool = False) -> Any:
        """The latent's mean and log variance, for a batch [N, ...]."""
        step = Step(take(observation, None), (), tf.zeros([1, 1], tf.bool), (), ())
        outputs, _ = self._encoder(step, None, self.spaces.actions.encode(action), training)
        log_variance = outputs["log_variance"][0] + _FIRST_LOG_VARIANCE
        return outputs["mean"][0], tf.clip_by_value(log_variance, -20.0, 10.0)

    def decode(self, latent: Tensor) -> dict[str, Tensor]:
        """Decodes each field and the reward, in the units of `targets` or as category logits."""
        hidden = self._first(latent)
        return {name: decoder(hidden) for name, decoder in self._decoders.items()}

    def _base(self, field: Field, now: Observation) -> Tensor:
        """Returns the base for the decoder's output: the current vector, or the background."""
        vector = field.kind == "vector"
        return code(field, now[field.name]) if vector else self.inputs.background(field)

    def changes(self, now: Observation, then: Observation, reward: Tensor) -> dict[str, Tensor]:
        seen = {f.name: code(f, then[f.name]) - self._base(f, now) for f in self.fields}
        return seen | {"reward": reward}

    def targets(self, now: Observation, then: Observation, reward: Tensor) -> dict[str, Tensor]:
        changes = self.changes(now, then, reward)
        return changes | {name: m.standardize(changes[name]) for name, m in self.moments.items()}

    def predict_next(self, observation: Observation, action: Tensor) -> dict[str, Tensor]:
        """The next observation and the `reward` in the env's units, from the latent's mean."""
        made = self.decode(self.encode(observation, action)[0])
        made |= {name: made[name] * m.spread + m.mean for name, m in self.moments.items()}
        for field in self.fields:
            made[field.name] = decode(field, self._base(field, observation) + made[field.name])
        return made

    def signatures(self) -> dict[str, Any]:
        actions = self.spaces.actions
        specs = {f.name: tf.TensorSpec([None, *f.shape], f.dtype) for f in self.fields}
        specs["action"] = tf.TensorSpec([None, *actions.shape], actions.dtype)

        def encode(action: Tensor, **observation: Tensor) -> dict[str, Tensor]:
            mean, log_variance = self.encode(observation, actions.from_env(action))
            return {"mean": mean, "log_variance": log_variance}

        def predict(action: Tensor, **observation: Tensor) -> dict[str, Tensor]:
            return self.predict_next(observation, actions.from_env(action))

        both = {"encode": (encode, specs), "predict": (predict, specs)}
        return both | {"serving_default": both["predict"]}

    def learn(self, unroll: Unroll, key: Key) -> None:
        config, replay = self.config, self.replay
        self._score_held_out(unroll)
        replay.add(unroll.after)

        warmed = self.clock.progress() / config.kl_warmup if config.kl_warmup else 1.0
        kl_weight = config.kl_weight * tf.minimum(warmed, 1.0)

        def update(i: Tensor) -> None:
            size = config.batch_size
            start = samplers.uniform(replay, keys.fold_in(key, 2 * i), size, 2)
            steps = replay.steps(start.window(2))
            batch = {
                "steps": steps,
                "noise": keys.normal(keys.fold_in(key, 2 * i + 1), [1, size, config.latent_size]),
                "weight": self.mean_weights(~steps.last[:1]),
                "kl_weight": kl_weight,
            }
            self.optimizer.minimize(self.loss, batch)

        repeat(tf.where(replay.ready(), config.updates_per_unroll, 0), update)

    def _score_held_out(self, unroll: Unroll) -> None:
        """Updates the statistics of changes, and scores the model on steps not yet trained on."""
        now = tree_map(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), unroll.before)
        then = tree_map(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), unroll.after)
        valid = tf.cast(~now.last, tf.float32)
        changes = self.changes(now.observation, then.observation, then.reward)
        for name, moments in self.moments.items():
            moments.update(changes[name], expand_like(valid, changes[name]), self.replicas.total)
        first = slice(self.num_envs)  # One time step of the unroll is a large enough sample.
        now, then, valid = take((now, then, valid), first)

        def error(guess: Observation) -> Tensor:
            pairs = (
                (code(f, guess[f.name]), code(f, then.observation[f.name])) for f in self.fields
            )
            return tf.add_n([prediction_error(*pair) for pair in pairs])

        made = self.predict_next(now.observation, then.action)
        errors = {
            "held_out/error": error(made),
            "held_out/error_of_copying": error(now.observation),
            "held_out/reward_error": tf.square(made["reward"] - then.reward),
        }
        self.metrics.add(weighted_sums(errors, valid), tf.reduce_sum(valid))

    def loss(self, batch: dict[str, Any]) -> Loss:
        config = self.config
        now, then = take(batch["steps"], 0), take(batch["steps"], 1)
        mean, log_variance = self.encode(now.observation, then.action, training=True)
        made = self.decode(mean + tf.exp(log_variance / 2) * batch["noise"][0])

        def rows() -> dict[str, Tensor]:
            target = self.targets(now.observation, then.observation, then.reward)
            each = [prediction_error(made[f.name], target[f.name], f.sizes) for f in self.fields]
            divergence = (tf.square(mean) + tf.exp(log_variance) - log_variance - 1) / 2
            return {
                "loss/observation": tf.add_n(each),
                "loss/reward": prediction_error(made["reward"], target["reward"]),
                "loss/kl": tf.reduce_sum(divergence, -1),
            }

        terms = weighted_sums(jit(rows), batch["weight"][0])
        errors = terms["loss/observation"] + terms["loss/reward"]
        return Loss(config.error_weight * errors + batch["kl_weight"] * terms["loss/kl"], terms)

    def summaries(self, step: Step, state: Tensor) -> dict[str, Tensor]:
        """Draws the first env's latest steps: real, predicted one step ahead, and rolled out.

        The rollout is predicted from the first step alone. Vectors are drawn as curves of the real
        and the rolled out values.
        """
        replay = self.replay
        if samplers.starts(replay, ROLLOUT + 1) == 0:
            return {}
        start = Position(replay.written - ROLLOUT - 1, tf.constant(0, tf.int64))
        steps = replay.steps(start.window(ROLLOUT + 1))
        length = int(np.argmax([*steps.last[1:-1].numpy(), True])) + 1  # To the episode's end.
        real = take(steps.observation, slice(length + 1))
        imagined = [take(real, slice(1))]
        for t in range(length):
            imagined.append(self.predict_next(imagined[-1], steps.action[t + 1 : t + 2]))
        if not (field := self.spaces.picture):
            names = [f.name for f in self.fields]
            rolled = {name: tf.concat([x[name] for x in imagined[1:]], 0) for name in names}
            picture = trajectories.draw({name: real[name][1:] for name in names}, rolled)
            return {"model/real_predicted_rollout": picture}
        single = self.predict_next(take(real, slice(-1)), steps.action[1 : length + 1])
        rows = [[real], [imagined[0], single], imagined]
        shown = tf.stack([code(field, tf.concat([x[field.name] for x in row], 0)) for row in rows])
        shown = shown if shown.shape[-1] == 3 else shown[..., -1:] * tf.ones([3])
        tiles = [[tf.image.resize(x, (84, 84), "nearest") for x in row] for row in shown]
        framed = tf.pad(tiles, [[0, 0], [0, 0], [2, 2], [2, 2], [0, 0]], constant_values=0.5)
        picture = tf.reshape(tf.transpose(framed, [0, 2, 1, 3, 4]), [3 * 88, -1, 3])
        return {"model/real_predicted_rollout": picture}
