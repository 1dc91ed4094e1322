"""DDPG (Lillicrap et al. 2016): a deterministic actor that climbs a learned Q.

TD3 is this agent with two critics, a smoothed target action and a delayed actor.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.agents import continuous as critics
from tfagents_lite.agents.continuous import ContinuousConfig, CriticLearner, judge
from tfagents_lite.agents.off_policy import Memory
from tfagents_lite.core.config import option, options
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Decision, Key, Step, Tensor, Unroll
from tfagents_lite.engine.algorithm import Context
from tfagents_lite.ops import keys
from tfagents_lite.ops.control import take, when
from tfagents_lite.optimizers.optimizer import Loss
from tfagents_lite.replay.buffer import Place

ACTIONS, NEEDS_BOUNDS = ("Box",), True


# fmt: off
@options
class Config(ContinuousConfig):
    """DDPG: deep deterministic policy gradients."""

    noise: str = option(
        "ou", "Ornstein-Uhlenbeck noise, reset each episode, or independent Gaussian noise.",
        choices=("ou", "gaussian"))
    noise_sigma: float = option(0.2, "Its scale, where actions span [-1, 1].", low=0)
    noise_theta: float = option(0.15, "How fast OU noise returns to 0, per step.", low=0, high=1)


TUNED: dict[str, dict[str, Any]] = critics.PIXEL_PRESETS | {
    "Pendulum-v1": dict(critics.PENDULUM, noise="gaussian", noise_sigma=0.1),
    "MountainCarContinuous-v0": dict(
        noise="ou", noise_sigma=0.5, hidden_sizes=(64, 64), batch_size=128, n_step=5,
        normalize_observations=True, warmup_steps=5_000, replay_capacity=100_000),
}
PRESETS = TUNED | {
    "tf1": dict(batch_size=5, replay_capacity=1_000_000, warmup_steps=15, gamma=0.99, noise="ou",
                noise_sigma=0.2, noise_theta=0.15),
}
# fmt: on


class Policy:
    def __init__(self, config: Config, context: Context, critic_count: int = 1) -> None:
        self._context, self._sigma = context, config.noise_sigma
        self.actor = self.make_actor("actor")
        self.critics = critics.make_critics(context, "critic", critic_count)
        self.state_size = 0

    def make_actor(self, name: str) -> Any:
        return self._context.network(name, {"action": (self._context.spaces.actions.width, 0.01)})

    @staticmethod
    def choose(actor: Any, steps: Step, training: bool = False) -> Tensor:
        return tf.tanh(actor(steps, None, training=training)[0]["action"])

    def __call__(self, step: Step, state: Tensor, key: Key | None) -> Decision:
        steps = take(step, None)
        action = self.choose(self.actor, steps)
        if key is not None:
            noise = self._sigma * keys.normal(key, keys.shape_of(action))
            action = tf.clip_by_value(action + noise, -1.0, 1.0)
        return Decision(action[0], {"value": judge(self.critics[:1], steps, action)[0, 0]}, state)


class Agent:
    """
    Args:
        actor_delay: Critic updates per update of the actor and the targets.
        smoothing: The deviation and the clip of noise on the target action.
    """

    def __init__(
        self,
        config: Config,
        context: Context,
        policy: Policy,
        actor_delay: int = 1,
        smoothing: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        self._config, self._context, self._policy = config, context, policy
        self._actor_delay, self._smoothing = actor_delay, smoothing
        self.critic = CriticLearner(config, context, policy.critics)
        self._target_actor = policy.make_actor("target_actor")
        context.blend(self._target_actor, policy.actor, 1)
        self._optimizer = context.optimizer([policy.actor], "actor", config.actor_learning_rate)
        self.memory = Memory(config, context)
        self._noise = context.variable("noise", context.spaces.actions.zeros(context.num_envs))

    def act(self, step: Step, state: Tensor, key: Key) -> Decision:
        config = self._config
        noise = config.noise_sigma * keys.normal(keys.fork(key, 0), self._noise.shape)
        action = self._policy.choose(self._policy.actor, take(step, None))[0]
        if config.noise == "ou":
            noise += tf.where(step.first[:, None], 0.0, (1 - config.noise_theta) * self._noise)
            self._noise.assign(noise)
            # OU noise explores further than uniform actions do, so it serves for warm-up too.
            action += noise
        else:
            action = critics.until_learning(self._context, key, action + noise)
        return Decision(tf.clip_by_value(action, -1.0, 1.0), {}, state)

    def learn(self, unroll: Unroll, key: Key) -> None:
        self.memory.learn(unroll, key, self._update)

    def _update(self, place: Place, importance: Tensor, key: Key) -> Tensor:
        batch = self.memory.transitions(place, importance)
        deviation, clip = self._smoothing
        if deviation:
            noise = deviation * keys.normal(key, batch["action"].shape)
            batch["noise"] = tf.clip_by_value(noise, -clip, clip)
        losses = self.critic.update(batch, self.next_value)

        def improve_actor() -> None:
            self._optimizer.step(self.actor_loss, batch)
            self.critic.move_targets(self._config.target_rate)
            self._context.blend(self._target_actor, self._policy.actor, self._config.target_rate)

        if self._actor_delay == 1:
            improve_actor()
        else:
            when(self._context.updates % self._actor_delay == 0, improve_actor)
        return losses

    def next_value(self, batch: dict[str, Any]) -> Tensor:
        action = self._policy.choose(self._target_actor, batch["next"]) + batch.get("noise", 0.0)
        return self.critic.next_value(batch, tf.clip_by_value(action, -1.0, 1.0))

    def actor_loss(self, batch: dict[str, Any]) -> Loss:
        """The critic judges the actor's own action, not the replayed one."""
        policy = self._policy
        action = policy.choose(policy.actor, batch["step"], training=True)
        q = judge(policy.critics[:1], batch["step"], action)[0]
        return Loss(-tf.reduce_sum(batch["weight"] * q), {})
