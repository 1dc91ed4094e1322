"""A bandit's linear and neural models, and the choice between them on held-out rows."""

from __future__ import annotations

from typing import Any

from tfagents_lite.bandits import posterior, regression
from tfagents_lite.bandits.posterior import Posterior
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Step, Tensor
from tfagents_lite.networks.targets import update_target
from tfagents_lite.ops.control import take, when, while_loop
from tfagents_lite.replay import Position, ReplayBuffer

HELD_OUT = 5  # One row in this many judges the models, and does not train the network.
MARGIN = 4.0  # By how many rewards' noise the network must have the lower summed squared error.
LARGEST_LINEAR = 2**31  # The most arms times cubed features for which `auto` has a linear model.
CHUNK_BYTES = 2**22


def is_held_out(replay: ReplayBuffer, at: Position) -> Tensor:
    """Picks rows by a hash of their place, so that no pattern in the logs lines up with them."""
    return (at.row * replay.envs + at.env) * 2_654_435_761 // 2**16 % HELD_OUT == 0


class Models:
    """Each model is a Bayesian regression, on the observation or on a network's last layer.

    The network that acts is the best copy so far of one that trains. So when that one starts
    to fit noise, acting is not affected, and it is as if training had stopped.
    """

    def __init__(self, agent: Any) -> None:
        self._agent, config, spaces = agent, agent.config, agent.spaces
        self.arms, fields = spaces.actions.sizes[0], agent.inputs.fields
        self.network = self.linear = self.neural = None
        if posterior.has_plain_features(fields) and not config.network and config.model != "neural":
            blank = posterior.plain_features(fields, agent.inputs.blank())
            size = (self.arms if len(blank.shape) == 2 else 1) * blank.shape[-1] ** 3
            if config.model == "linear" or size <= LARGEST_LINEAR:
                self.linear = agent.add_model("linear", lambda: Posterior(blank, self.arms))
        elif config.model == "linear":
            raise UsageError(
                "--model=linear reads only vectors, categories and arms, and no --network."
            )
        if config.model != "linear":
            self.network = self.add_network("network")
            width = config.row_size if spaces.chosen else self.network.width
            shape = [1, *([self.arms] if spaces.chosen else []), 1 + width]
            self.neural = agent.add_model("neural", lambda: Posterior(tf.zeros(shape), self.arms))
        self.uses_network = agent.add_weight("uses_network", float(not self.linear))
        # Arms with features of their own are alike, so one number stands for all of them.
        self.tried = agent.add_weight("tried", tf.zeros([1 if spaces.chosen else self.arms]))

    def add_network(self, name: str) -> Any:
        return self._agent.add_network(
            name, {"q": (self.arms, 0.1), "value": (1, 0.1)}, image_torso="light"
        )

    def _features(self, network: Any, step: Step) -> Tensor:
        """Returns the features of a step [B], from a network or, without one, the plain ones."""
        inputs = self._agent.inputs
        if network is None:
            return posterior.plain_features(inputs.fields, inputs(step.observation))
        outputs = network(take(step, None), None)[0]
        return regression.with_intercept(outputs.get("rows", outputs["features"])[0])

    def predict(self, step: Step, allowed: Tensor | None = None) -> Tensor:
        """Returns each arm's expected reward [1, B, arms]. Given the `allowed` arms, it also
        returns their standard deviations, as [2, B, arms]."""
        each = []
        for model, network in ((self.neural, self.network), (self.linear, None)):
            if model:
                features = self._features(network, step)
                spread = [] if allowed is None else [model.deviations(features, allowed)]
                each.append(tf.stack([model.means(features), *spread]))
        return tf.where(self.uses_network > 0, *each) if len(each) == 2 else each[0]

    def _sums(self, replay: ReplayBuffer, networks: list[Any], most_rows: Tensor) -> list[Tensor]:
        """Returns, for each network's features, the sums [2, groups, d + 1, d + 1] of the rows that
        train and of those that are held out. Over `most_rows`, it reads evenly spread chunks."""
        agent, envs = self._agent, replay.envs
        most = 4096 if agent.config.offline else 512
        length = max(
            min(most, CHUNK_BYTES // agent.spaces.observation_bytes, replay.size) // envs, 1
        )
        models: list[Any] = [
            self.linear if network is None else self.neural for network in networks
        ]
        chunks = (replay.written - 1 - replay.oldest + length - 1) // length
        stride = 1 + chunks * length * envs // most_rows

        def add(chunk: Tensor, *totals: Tensor) -> tuple[Tensor, ...]:
            place = tf.range(length * envs, dtype=tf.int64)
            at = Position(replay.oldest + chunk * length + place // envs, place % envs)
            step, pair = replay.steps(at), replay.signals(at.window(2))
            arm, reward = replay.actions(at.ahead(1)), agent.rewards.transitions(pair).reward[0]
            valid, held = ~step.last & (at.row + 1 < replay.written), is_held_out(replay, at)
            added = []
            for model, network, total in zip(models, networks, totals, strict=True):
                features, group = posterior.of_arm(
                    self._features(network, step), tf.where(valid, arm, 0 * arm)
                )
                group = tf.where(
                    valid, group + model.groups * tf.cast(held, tf.int64), -1 + 0 * arm
                )
                sums = regression.sums_by_group(features, reward, group, 2 * model.groups)
                added.append(total + tf.reshape(sums, total.shape))
            return chunk + stride, *added

        zeros = [tf.zeros([2, m.groups, m.size + 1, m.size + 1], tf.float64) for m in models]
        _, *sums = while_loop(
            lambda chunk, *_: chunk < chunks, add, (tf.constant(0, tf.int64), *zeros)
        )
        return sums if agent.config.offline else list(map(agent.replicas.total, sums))

    def refit(self, replay: ReplayBuffer, trained: Any, most_rows: Tensor) -> None:
        """Fits both regressions to replay, keeps the `trained` network if it is the best so far,
        and chooses the model."""
        networks = [
            *([trained, self.network] if self.neural else []),
            *([None] if self.linear else []),
        ]
        sums = self._sums(replay, networks, most_rows)
        self.tried.assign(tf.cast(tf.reduce_sum(sums[0][:, :, 0, 0], 0), tf.float32))
        if self.linear:
            self.linear.assign(regression.fit(tf.reduce_sum(sums[-1], 0)))
        if not self.neural:
            return
        fits = [regression.fit(own[0]) for own in sums]
        errors = [
            regression.squared_error(own[1], x.weights) for own, x in zip(sums, fits, strict=True)
        ]
        improved, best = errors[0] <= errors[1], tf.minimum(errors[0], errors[1])
        when(improved, lambda: update_target(self.network, trained))
        self.neural.assign(regression.fit(tf.reduce_sum(tf.where(improved, sums[0], sums[1]), 0)))
        logged = {"neural": best}
        if self.linear:
            self.uses_network.assign(
                tf.cast(best + MARGIN * fits[-1].noise < errors[-1], tf.float32)
            )
            logged["linear"] = errors[-1]
        held_out = tf.maximum(tf.reduce_sum(sums[0][1, :, 0, 0]), 1)
        metrics = {
            f"train/{k}_held_out_error": tf.cast(x / held_out, tf.float32)
            for k, x in logged.items()
        }
        self._agent.metrics.add(metrics | {"train/uses_network": self.uses_network.value()})
