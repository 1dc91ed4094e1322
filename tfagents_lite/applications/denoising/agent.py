"""Pixel-wise A3C (PixelRL, Furuta et al. 2019): every pixel is an agent, and all share one network.

The paper starts from a pretrained denoiser. Here one may be trained beside the policy, to guide it.
To learn from scratch in minutes, the network may also have shortcuts and see more than the image,
and its critic may use the clean image.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from tfagents_lite.agents.actor_critic import total_loss
from tfagents_lite.agents.base import Agent
from tfagents_lite.applications.denoising import filters
from tfagents_lite.applications.denoising.env import NOISES, STEPS, Denoise
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.arguments import Arguments
from tfagents_lite.core.config import (
    BASELINE_OPTIONS,
    NETWORK_OPTIONS,
    SELF_PLAY_OPTIONS,
    SET_OPTIONS,
    AsyncConfig,
)
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import option, options
from tfagents_lite.core.types import Decision, Key, Presets, Step, Tensor, Unroll
from tfagents_lite.envs.compiled import Random
from tfagents_lite.losses import Loss, weighted_sums
from tfagents_lite.losses.policy import policy_gradient
from tfagents_lite.networks.distributions import Distribution
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import expand_like, jit, repeat

IMAGE, NOISY, CLEAN = "observation_image", "observation_noisy", "observation_clean"
_FILTERS = 6  # The number of actions that apply a filter. They come last.
_GAIN = 20.0  # Scales a pixel's changes to about 1.
_ESTIMATOR_CROPS = 8  # In each of its updates.
_ONE_PIXEL = Actions("Discrete", (), "int64", (len(filters.NAMES),))


# fmt: off
@options
class PixelA3CConfig(AsyncConfig):
    """Pixel-wise A3C: learns to denoise photographs."""

    unused = (
        *NETWORK_OPTIONS, "env", "env_kwargs", "wrappers", "max_episode_steps", "flicker", "ray",
        "env_workers", "atari_frames", "terminal_on_life_loss", "eval_max_steps", "clip_rewards",
        "reward_scale", "normalize_returns", "normalize_observations", "center_images",
        "precision", "eval_env", "eval_env_kwargs", "single_instance", "inputs", "image_size",
        "fire_to_serve", *SELF_PLAY_OPTIONS, *BASELINE_OPTIONS, *SET_OPTIONS, "dependent_actions",
    )

    env: str = "lite/Denoise-v0"
    total_steps: int = 100_000
    num_envs: int = 4
    unroll_length: int = option(
        STEPS + 1, "Steps between updates. An episode takes 5, and its reset 1.", low=1, fixed=True)
    gamma: float = 0.95
    learning_rate: float = 2e-3
    anneal_learning_rate: bool = True
    max_grad_norm: float = 1.0
    eval_episodes: int = 100

    images: str = option(
        "", "A folder of clean photographs. Default: those in scikit-image.", fixed=True)
    noise: str = option(
        "gaussian", "The kind of noise to remove.", choices=tuple(NOISES), fixed=True)
    noise_level: float | None = option(
        None, "Gaussian: sigma out of 255 (auto: 25). Poisson: photons at white (30). Salt and "
        "pepper: the share of pixels (0.1).", above=0, fixed=True)
    crop: int = option(36, "Side of the training crops.", low=8, high=84, fixed=True)
    channels: int = option(16, "Channels of each convolution.", low=1, fixed=True, high=4096)
    show_filters: bool = option(
        True, "Show the network what each filter would do to each pixel, and what has been done.",
        fixed=True)
    shortcuts: bool = option(True, "Add residual connections to the network.", fixed=True)
    informed_critic: bool = option(
        True, "Let the critic use each pixel's true error, and also learn to guess it.", fixed=True)
    guide: float = option(
        0.0, "Let the policy guess each pixel's error too, and add to each action's logit this "
        "times the reward that the guess promises.", low=0, fixed=True)
    guess_weight: float = option(
        1.0, "Weight of the squared error of the critic's guess at each pixel's error.", low=0)
    estimator_channels: int = option(
        0, "Channels of a U-Net that estimates the clean picture for the policy. 0 has none.",
        low=0, high=1024, fixed=True)
    estimator_updates: int = option(
        8, "Updates of that U-Net after each unroll, each on fresh crops.", low=1, high=10**4)
    estimator_learning_rate: float = option(1.5e-3, "Learning rate of that U-Net.", low=0)
    reward_map_size: int = option(
        0, "Side of the learned kernel that spreads returns; 0 spreads none.", low=0, fixed=True,
        high=1023)
    policy_weight: float = option(1.0, "Weight of the policy's loss.", low=0)
    value_weight: float = option(0.25, "Weight of the squared value error.", low=0)
    entropy_weight: float = option(0.03, "Weight of the entropy bonus.", low=0)
    anneal_entropy: bool = option(True, "Lower the entropy weight linearly to 0 over the run.")
    average_reward: bool = option(False, "Subtract a running mean reward from every reward.")
    average_reward_rate: float = option(
        0.01, "Step size of the running mean reward.", above=0, high=1)
    rescale_short_unrolls: bool = option(
        False, "Scale up the loss of an unroll that lost steps to a reset.")
    divide_by_unroll_length: bool = option(False, "Average losses over time rather than sum.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reward_map_size and self.reward_map_size % 2 == 0:
            raise UsageError(f"--reward_map_size={self.reward_map_size}: must be odd, or 0.")
        own = {name: getattr(self, name) for name in ("images", "noise", "noise_level", "crop")}
        object.__setattr__(self, "env_kwargs", Arguments.of(own))


PRESETS: Presets = {
    "Denoise-v0": dict(guide=100.0, policy_weight=0.03, value_weight=0.01, learning_rate=5e-3,
                       estimator_channels=40, channels=8, crop=48, num_envs=2, total_steps=24_000),
    "paper": dict(channels=64, crop=70, num_envs=64, total_steps=30_000 * 64 * STEPS,
                  show_filters=False, shortcuts=False, informed_critic=False, reward_map_size=33,
                  learning_rate=1e-3, max_grad_norm=0.0, entropy_weight=0.01, anneal_entropy=False),
}
# fmt: on


class Seen(NamedTuple):
    """What the policy reads of pictures. Each is [B, H, W, C], and scaled by `_GAIN`."""

    inputs: Tensor  # The network's.
    changes: Tensor  # What each action would add to each pixel.
    miss: Tensor  # How far each pixel is above the estimate of its clean value, or 0 without one.


class PixelA3C(Agent):
    """An actor-critic for each pixel, which learns to denoise photographs (Furuta et al. 2019).

    Example:
        >>> agent = tl.agents.PixelA3C(noise="poisson")
    """

    Config = PixelA3CConfig
    config: PixelA3CConfig
    presets = PRESETS
    action_kinds = ("MultiDiscrete",)
    general_purpose = False
    # With a map of logits for each action, acting needs convolutions as large as learning does.
    acts_in_xla = False

    def build_policy(self) -> None:
        from tfagents_lite.applications.denoising.estimator import Estimator
        from tfagents_lite.applications.denoising.network import PixelNetwork

        config, actions = self.config, len(filters.NAMES)
        inputs = _FILTERS + 2 if config.show_filters else 1
        self.estimator = None
        if config.estimator_channels:
            inputs += 1
            build = functools.partial(Estimator, config.estimator_channels)
            self.estimator = self.add_model("estimator", build)
        value_maps = 3 if config.informed_critic else 1
        self.network = self.add_model(
            "network",
            lambda: PixelNetwork(
                inputs, config.channels, actions, value_maps, config.shortcuts, config.guide > 0
            ),
        )
        self.state_size = config.crop**2 * config.channels

    def estimate(self, noisy: Tensor) -> Tensor | None:
        """Returns the estimate of the clean pictures [B, H, W, 1], if there is an estimator."""
        return self.estimator(noisy) if self.estimator else None

    def encode(self, image: Tensor, noisy: Tensor, estimate: Tensor | None) -> Seen:
        def code() -> Seen:
            changes = _GAIN * (filters.outcomes(image) - image)
            more = [changes[..., -_FILTERS:], _GAIN * (noisy - image)]
            shown = [2 * image - 1, *(more if self.config.show_filters else [])]
            if estimate is None:
                return Seen(tf.concat(shown, -1), changes, tf.zeros_like(image))
            miss = _GAIN * (image - estimate)
            return Seen(tf.concat([*shown, miss], -1), changes, miss)

        return jit(code)

    def decide(
        self, features: Tensor, changes: Tensor, miss: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the logits, the estimated pixel errors that guide them, and the next state."""
        logits, hidden = self.network.decide(features, hidden)
        if self.network.guess is None:
            return logits, tf.zeros([0]), hidden
        guess = miss + self.network.guess(tf.concat([features, hidden], -1))
        # Changing a pixel whose signed error is e by d earns the reward -2 e d - d^2.
        promised = -(2 * tf.stop_gradient(guess) + changes) * changes * (255 / _GAIN**2)
        return logits + self.config.guide * promised, guess, hidden

    def hidden(self, state: Tensor, first: Tensor) -> Tensor:
        config = self.config
        hidden = tf.reshape(state, [-1, config.crop, config.crop, config.channels])
        return tf.where(expand_like(first, hidden), 0.0, hidden)

    def move(self, seen: Seen, hidden: Tensor, key: Key | None) -> tuple[Tensor, Tensor]:
        """An action map, and the next hidden state."""
        features = self.network.features(seen.inputs)[1]
        logits, _, hidden = self.decide(features, seen.changes, seen.miss, hidden)
        return jit(lambda: Distribution(_ONE_PIXEL, logits).choose(key)), hidden

    def policy(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        image, noisy = step.observation[IMAGE], step.observation[NOISY]
        seen = self.encode(image, noisy, self.estimate(noisy))
        action, hidden = self.move(seen, self.hidden(state, step.first), key)
        action = tf.reshape(action, [-1, self.config.crop**2])
        return Decision(action, {}, tf.reshape(hidden, [-1, self.state_size]))

    def denoise(self, image: Tensor, seed: Tensor | None = None) -> dict[str, Tensor]:
        """Denoises images [B, H, W, 1] of any size, by running a whole episode."""
        hidden, actions = tf.zeros_like(image) + tf.zeros([self.config.channels]), []
        noisy, estimate = image, self.estimator and self.estimator.averaged(image)
        for t in range(STEPS):
            key = None if seed is None else keys.fold_in(keys.from_pair(seed), t)
            action, hidden = self.move(self.encode(image, noisy, estimate), hidden, key)
            image = filters.choose(filters.outcomes(image), action)
            actions.append(tf.cast(action, tf.uint8))
        return {"image": tf.clip_by_value(image, 0.0, 1.0), "actions": tf.stack(actions, 1)}

    def signatures(self) -> dict[str, Any]:
        image = {"image": tf.TensorSpec([None, None, None, 1])}
        seed = {"seed": tf.TensorSpec([2], tf.int32)}
        return {"denoise": (self.denoise, image), "denoise_sample": (self.denoise, image | seed)}

    def build_learner(self) -> None:
        config = self.config
        parts, self.kernel = [self.network], None
        if config.reward_map_size:
            self.kernel = self.add_weight("reward_map", tf.zeros([config.reward_map_size] * 2))
            parts.append(self.kernel)
        self.optimizer = self.add_optimizer(parts)
        if self.estimator:
            rate = config.estimator_learning_rate
            self.estimator_optimizer = self.add_optimizer([self.estimator], "estimator", rate)
            # It has an env of its own, since it can use many more crops than the policy can.
            source = Denoise(config.images, config.noise, config.noise_level, config.crop)
            self._source = source.loaded()
        self.average_reward = self.add_variable("average_reward", 0.0)

    def learn(self, unroll: Unroll, key: Key) -> None:
        config = self.config
        loss = self.optimizer.minimize(self.loss, self.prepare(unroll))
        if self.estimator:
            repeat(config.estimator_updates, lambda i: self._fit_estimator(keys.fold_in(key, i)))
        if config.average_reward:
            change = config.average_reward_rate * loss.metrics["train/advantage"]
            self.average_reward.assign_add(change)
        ended = tf.cast(unroll.steps.last[1:], tf.float32)
        seen = unroll.steps.observation
        error = tf.reduce_mean(tf.square(seen[IMAGE] - seen[CLEAN])[1:], [2, 3, 4])
        decibels = -10 * tf.math.log(error + 1e-10) / tf.math.log(10.0)
        self.metrics.add({"episode/psnr": tf.reduce_sum(ended * decibels)}, tf.reduce_sum(ended))

    def _fit_estimator(self, key: Key) -> None:
        noisy, clean = jit(lambda: self._source.examples(_ESTIMATOR_CROPS, Random(key)))
        batch = {"noisy": noisy[None], "clean": clean[None]}
        batch["weight"] = self.mean_weights(tf.ones([1, _ESTIMATOR_CROPS], tf.bool))
        self.estimator_optimizer.minimize(self.estimator_loss, batch)

    def estimator_loss(self, batch: dict[str, Tensor]) -> Loss:
        miss = _GAIN * (self.estimate(batch["noisy"][0]) - batch["clean"][0])
        rows = {"loss/estimator": tf.reduce_mean(tf.square(miss), [1, 2, 3])}
        terms = weighted_sums(rows, batch["weight"][0])
        return Loss(terms["loss/estimator"], terms)

    def prepare(self, unroll: Unroll) -> dict[str, Tensor]:
        config, steps = self.config, unroll.steps
        # An unroll of whole episodes always ends in a reset, which needs no pass of the network.
        whole = config.unroll_length % (STEPS + 1) == 0
        length = config.unroll_length - 1 if whole else config.unroll_length
        valued = slice(length if whole else length + 1)
        valid = tf.cast(unroll.valid[:length], tf.float32)
        weight = valid / (self.num_envs * self.replicas.workers)
        if config.rescale_short_unrolls:
            weight *= length / tf.maximum(tf.reduce_sum(valid, 0), 1.0)
        miss = (steps.observation[IMAGE] - steps.observation[CLEAN])[: length + 1]
        error = tf.square(miss)
        return {
            "image": steps.observation[IMAGE][valued],
            "noisy": steps.observation[NOISY][valued],
            "miss": _GAIN * miss[valued],
            "first": steps.first[:length],
            "state": unroll.states[:1],
            "action": tf.reshape(steps.action[1 : length + 1], [length, *error.shape[1:4]]),
            "reward": 255 * (error[:-1] - error[1:]),
            "discount": tf.where(steps.last[1 : length + 1], 0.0, config.gamma),
            "weight": weight / length if config.divide_by_unroll_length else weight,
            "mean_weight": self.mean_weights(valid),
            "entropy_weight": self.clock.annealed(config.entropy_weight, config.anneal_entropy),
            "baseline": self.average_reward.value(),
        }

    def returns(self, reward: Tensor, discount: Tensor, following: Tensor) -> Tensor:
        """Computes return maps [T, B, H, W, 1] by R = r + gamma conv(next R)."""
        from tfagents_lite.applications.denoising.network import spread_returns

        returns = []
        for t in reversed(range(reward.shape[0])):
            if self.kernel is not None:
                following = spread_returns(following, self.kernel)
            following = reward[t] + expand_like(discount[t], following) * following
            returns.append(following)
        return tf.stack(returns[::-1])

    def loss(self, batch: dict[str, Tensor]) -> Loss:
        config, network = self.config, self.network
        entropy_weight, baseline = batch["entropy_weight"], batch["baseline"]
        image, length = batch["image"], batch["reward"].shape[0]
        now, noisy = (tf.reshape(x, [-1, *image.shape[2:]]) for x in (image, batch["noisy"]))
        estimate = tf.stop_gradient(self.estimator(noisy)) if self.estimator else None
        inputs, changes, miss = self.encode(now, noisy, estimate)
        shared, branch = network.features(inputs)
        critic = tf.reshape(network.values(shared), [*image.shape[:-1], -1])
        values = critic[..., :1]
        if config.informed_critic:
            # Rewards are linear in the pixel's signed error, `miss`. If the critic cannot see that
            # error, most of an advantage is noise.
            values += critic[..., 1:2] * batch["miss"]
        state, logits, guesses = batch["state"][0], [], []
        branch, changes, miss = (tf.split(x, image.shape[0]) for x in (branch, changes, miss))
        for t in range(length):
            hidden = self.hidden(state, batch["first"][t])
            row, guess, state = self.decide(branch[t], changes[t], miss[t], hidden)
            logits.append(row[None])
            guesses.append(guess[None])
        # Do not use `tf.stack` or `jit` here: oneDNN mixes up the biases of convolutions whose
        # gradients come from one op, and does so differently in each trace.
        logits, guesses = tf.concat(logits, 0), tf.concat(guesses, 0)

        # After whole episodes the last discount is 0, and the last value goes unused.
        target = self.returns(
            batch["reward"] - baseline, batch["discount"], tf.stop_gradient(values[-1])
        )

        def by_row() -> dict[str, Tensor]:
            advantage = (target - values[:length])[..., 0]
            distribution = Distribution(_ONE_PIXEL, logits)
            maps = {
                "loss/policy": policy_gradient(distribution.log_prob(batch["action"]), advantage),
                "loss/value": tf.square(advantage),  # The kernel learns through the target.
                "train/entropy": distribution.entropy(),
                "train/advantage": tf.stop_gradient(advantage),
            }
            if config.informed_critic:
                maps["loss/guess"] = tf.square(critic[..., 2] - batch["miss"][..., 0])[:length]
            if config.guide:
                maps["loss/guide"] = tf.square(guesses - batch["miss"][:length])[..., 0]
            return {name: tf.reduce_mean(x, [2, 3]) for name, x in maps.items()}

        rows = jit(by_row)
        sums = weighted_sums(rows, batch["weight"])
        sums["loss/policy"] *= config.policy_weight
        total = total_loss(sums, config.value_weight, config.policy_weight * entropy_weight)
        total += config.guess_weight * (sums.get("loss/guess", 0.0) + sums.get("loss/guide", 0.0))
        return Loss(total, weighted_sums(rows, batch["mean_weight"]))

    def summaries(self, step: Step, state: Tensor) -> dict[str, Tensor]:
        """Draws the first env's noisy image, its denoised result, and each step's action map."""
        image = step.observation[NOISY][:2]  # A batch of one can be far slower than two.
        made = self.denoise(image)
        maps = tf.gather(filters.COLOURS / 255, tf.cast(made["actions"][0], tf.int32))
        panels = [x[0] * tf.ones([3]) for x in (image, made["image"])]
        picture = tf.concat(panels + tf.unstack(tf.cast(maps, tf.float32)), 1)
        return {"denoise/noisy_denoised_actions": tf.repeat(tf.repeat(picture, 3, 0), 3, 1)}
