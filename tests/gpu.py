"""Trains agents with a second logical CPU in the part of a GPU: python -m tests.gpu NAME...

As on a GPU, an int32 variable stays on the host. Every graph that is traced is then searched for
ops that a GPU has no kernel for.
"""

import collections
import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from gymnasium import spaces

import tfagents_lite as tl
from tests import toys
from tests.agents.test_contract import OFFLINE, options
from tests.helpers import assert_same, state
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.options import offered
from tfagents_lite.ops import execution
from tfagents_lite.settings import registry

tl.configure(threads=1)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
graphs = []


def _int32_on_the_host(create, **asked):
    initial = asked["initial_value"]
    dtype = (
        asked.get("dtype")
        or tf.convert_to_tensor(initial() if callable(initial) else initial).dtype
    )
    with tf.device("CPU:0") if dtype == tf.int32 else contextlib.nullcontext():
        return create(**asked)


def _keeping(self, *arguments, trace=execution.Traced.__init__, **keywords):
    trace(self, *arguments, **keywords)
    graphs.append((self._function.graph.as_graph_def(), arguments[2:3] == (True,)))


execution.Traced.__init__ = _keeping


def int32_on_the_host():
    return tf.variable_creator_scope(_int32_on_the_host)


def _has_kernel(node, device):
    from tensorflow.python.framework import kernels

    def allows(constraint):
        value = node.attr[constraint.name]
        types = value.list.type if value.HasField("list") else [value.type]
        return set(types) <= set(constraint.allowed_values.list.type)

    found = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(k.device_type in device and all(map(allows, k.constraint)) for k in found)


def unplaceable():
    """The ops, with their dtypes, that have no kernel for a GPU: XLA's inside XLA, else its own."""
    missing, seen = set(), set()
    while graphs:
        graph, xla = graphs.pop()
        functions = {function.signature.name: function for function in graph.library.function}
        waiting = collections.deque((node, xla) for node in graph.node)
        while waiting:
            node, xla = waiting.pop()
            xla |= "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
            called = [value.func.name for value in node.attr.values() if value.func.name]
            for name in called:
                waiting += [(inner, xla) for inner in functions[name].node_def]
            types = sorted({tf.as_dtype(x.type).name for x in node.attr.values() if x.type})
            label = " ".join(["XLA"] * xla + [node.op, *types])
            if not called and node.op != "Placeholder" and label not in seen:
                seen.add(label)
                if not _has_kernel(node, ["XLA_GPU_JIT"] if xla else ["GPU", "DEFAULT"]):
                    missing.add(label)
    return missing


# They touch no variable, so TensorFlow runs them on the host. All are the random maze's.
LEFT_TO_THE_HOST = {"GatherV2 int32 uint8", "Tile int32 uint8", "Min int32 int64"}
# The only int32 variables are the columns of a replay that is kept on the host.
LEFT_TO_THE_HOST |= {"ResourceGather int32 int64", "ResourceScatterUpdate int32 int64"}


class Mixed(toys.Toy):
    limit = 5

    def __init__(self, box=False, picture=True):
        entries = {"place": spaces.Box(-1, 1, (2,)), "count": spaces.Box(0, 9, (2,), np.int32)}
        entries |= {"picture": spaces.Box(0, 255, (36, 36, 1), np.uint8)} if picture else {}
        self.observation_space = spaces.Dict(entries)
        self.action_space = spaces.Box(0, 5, (2,)) if box else spaces.Discrete(3)

    def observe(self):
        return self.observation_space.sample()

    def pay(self, action):
        return float(np.sum(action))


def dropout():
    return keras.Sequential([keras.layers.Dense(4), keras.layers.Dropout(0.1)])


def train(name, folder, picture=True, **changes):
    given = options(name, Mixed) | dict(device="cpu:1", eval_episodes=1, eval_every=0)
    picture &= registry.find(name).reads_pictures
    given["env_kwargs"] = given.get("env_kwargs", {}) | {"picture": picture}
    given = {
        k: v
        for k, v in (given | changes).items()
        if k in {x.name for x in offered(registry.find(name).Config)}
    }
    if name == "pixel_a3c":
        given["eval_episodes"] = 0
    if name in OFFLINE:
        env = Mixed(**given["env_kwargs"])
        given["dataset"] = tl.record(
            lambda _: env.action_space.sample(), folder / f"{name}.npz", env=env, episodes=4
        )
    with int32_on_the_host():
        agent = registry.find(name)(**given)
        agent.fit(2 if name in OFFLINE else 36, verbose=0)
    variables = agent._trainer.runners.first.variables
    assert agent.updates > 0 and {v.device[-5:] for v in variables.values()} == {"CPU:1"}, name
    assert (missing := unplaceable()) <= LEFT_TO_THE_HOST, (name, missing)
    return agent


def others(folder):
    """Replay on the device, the user's own parts, a compiled env, and a move to the host."""
    agent = train("dqn", folder, picture=False)
    assert agent.replay._columns["observation_count"].device.endswith("CPU:1")
    moved = tl.load(agent.save(folder / "run"), lambda **_: Mixed(picture=False), eager=True)
    assert_same(state(moved), state(agent))
    assert state(agent)["local/step/observation_count"].dtype == np.int32
    maze = dict(env="lite/RandomMaze-v0", env_kwargs={}, max_episode_steps=9)
    assert train("unreal", folder, **maze).replay._columns["observation"].device.endswith("CPU:0")
    train("a2c", folder, **maze, compile="graph")
    with tf.device("CPU:1"):
        adam = keras.optimizers.Adam()
    train(
        "a2c",
        folder,
        env="CartPole-v1",
        env_kwargs={},
        network=dropout,
        optimizer=adam,
        anneal_learning_rate=False,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:]:
            others(Path(folder)) if name == "others" else train(name, Path(folder))
