"""A new algorithm from public names alone: Q(lambda), which needs no replay or target network.

python examples/new_algorithm.py
tfagents-lite train --agent=examples.new_algorithm:QLambda --env=CartPole-v1 --trace=0.9
"""

import tensorflow as tf

import tfagents_lite as tl


class QLambda(tl.Agent):
    action_kinds = ("Discrete",)

    @tl.options
    class Config(tl.Agent.Config):
        """Peng's Q(lambda), on a batch of envs."""

        num_envs: int = 16  # A new default for an inherited option.
        learning_rate: float = 2e-3
        anneal_learning_rate: bool = True
        normalize_observations: bool = True
        normalize_returns: bool = True

        trace: float = tl.option(0.8, "Lambda.", low=0, high=1)
        epsilon: float = tl.option(0.3, "Chance of a random action. It falls to 0.", low=0, high=1)

    def build_policy(self):
        self.network = self.add_network("network", {"q": (self.spaces.actions.sizes[0], 1.0)})

    def build_learner(self):
        self.optimizer = self.add_optimizer([self.network])

    def q_values(self, steps, training=False):
        q = self.network(steps, None, training=training)[0]["q"]
        return tl.networks.masked(q, self.spaces.mask(steps.observation))

    def policy(self, step, state, key):
        q = self.q_values(tl.ops.take(step, None))[0]  # Networks take [time, batch].
        return tl.Decision(tf.argmax(q, -1), {"q_values": q}, state)

    def explore(self, step, state, key):
        greedy = self.policy(step, state, None).action
        even = tf.zeros([self.num_envs, self.spaces.actions.sizes[0]])
        allowed = tl.networks.masked(even, self.spaces.mask(step.observation))
        random = tl.ops.categorical(tl.ops.fold_in(key, 0), allowed)
        chance = tl.ops.uniform(tl.ops.fold_in(key, 1), [self.num_envs])
        exploring = chance < self.clock.annealed(self.config.epsilon)
        return tl.Decision(tf.where(exploring, random, greedy), {}, state)

    def learn(self, unroll, key):
        values = tf.reduce_max(self.q_values(unroll.steps), -1)
        transitions = self.rewards.transitions(unroll.steps)
        batch = {
            "steps": unroll.before,
            "action": unroll.after.action,
            "target": tl.losses.lambda_returns(transitions, values, self.config.trace),
            "weight": self.mean_weights(unroll.valid),  # 0 between two episodes.
        }
        self.optimizer.minimize(self.loss, batch)

    def loss(self, batch):
        q = tl.losses.select(self.q_values(batch["steps"], training=True), batch["action"])
        rows = {"loss/q": tl.losses.huber(q, batch["target"]), "train/q": q}
        terms = tl.losses.weighted_sums(rows, batch["weight"])  # These are logged.
        return tl.losses.Loss(terms["loss/q"], terms)


def main(steps=150_000):
    tl.testing.check_agent(QLambda)
    agent = QLambda("CartPole-v1")
    agent.fit(steps)
    print(result := agent.evaluate(episodes=20))
    return result


if __name__ == "__main__":
    main()
