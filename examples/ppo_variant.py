"""A variant of PPO, by one method: a quadratic penalty on the ratio takes the place of the clip.

python examples/ppo_variant.py
tfagents-lite train --agent=examples.ppo_variant:PenaltyPPO --env=CartPole-v1 --penalty=2
"""

import tensorflow as tf

import tfagents_lite as tl


class PenaltyPPO(tl.agents.PPO):
    @tl.options
    class Config(tl.agents.PPO.Config):
        """PPO with a penalty on the probability ratio."""

        penalty: float = tl.option(
            2.5, "Weight of the squared distance of the ratio from 1.", low=0
        )

    def policy_loss(self, ratio, advantage, clip):
        return -ratio * advantage + self.config.penalty * tf.abs(advantage) * tf.square(ratio - 1)


def main(steps=30_000):
    agent = PenaltyPPO("CartPole-v1")
    agent.fit(steps)
    print(result := agent.evaluate(episodes=20))
    return result


if __name__ == "__main__":
    main()
