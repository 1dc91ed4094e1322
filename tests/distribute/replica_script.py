"""Trains on a fixed batch under the strategy named by its first argument, and saves the weights.

It runs in a process of its own, since a strategy must be TensorFlow's first use.
"""

import sys

import numpy as np

from tests.helpers import build, key, resolve
from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute import strategies
from tfagents_lite.ops.control import allow_jit, tree_map

# RMSProp with a large epsilon, so that a gradient of the wrong size cannot be normalized away.
OPTIONS = dict(
    preset="none", recurrent=True, lstm_size=4, hidden_sizes=(8,), unroll_length=6,
    normalize_advantages=True, max_grad_norm=0.05, optimizer_epsilon=1.0, learning_rate=0.5,
)  # fmt: skip
ENV = "tests.toys:Everything"


def trained(replicas=None):
    """The weights after three updates, and the mean gradient norm."""
    unroll = build("a2c", ENV, num_envs=4, **OPTIONS).collect()
    # One more episode ends in the first env, so that the replicas' valid rows differ in number.
    last = unroll.steps.last.numpy()
    last[np.argmin(last[:, 0]), 0] |= last[:-1, :2].sum() == last[:-1, 2:].sum()
    unroll = unroll._replace(steps=unroll.steps._replace(last=tf.constant(last)))
    workers, worker = (replicas.workers, replicas.worker) if replicas else (1, 0)
    unroll = tree_map(lambda x: tf.split(x, workers, 1)[worker], unroll)
    parts = build("a2c", ENV, replicas, num_envs=4 // workers, **OPTIONS)

    @tf.function(autograph=False)
    def learn():
        with allow_jit(True):
            parts.agent.learn(unroll, key())

    for _ in range(3):
        learn()
    total, count = parts.agent.metrics.peek()["train/gradient_norm"]
    valid = np.sum(unroll.valid, 0)
    return parts.weights() | {"norm": total / count}, valid


if __name__ == "__main__":
    config = resolve("a2c", ENV, strategy=sys.argv[1], trusted_network=True)[0].config
    replicas = strategies.make_replicas(config)
    np.savez(sys.argv[2], **trained(replicas)[0])
    strategies.anyone(replicas, False)
