"""Variants and new algorithms, and the mistakes that their authors make."""

import inspect
import re

import pytest

import tfagents_lite as tl
from tests.helpers import small, train
from tfagents_lite.core.lazy import keras, tf


class Base(tl.Agent):
    """The least that is an agent."""

    action_kinds = ("Discrete",)
    Config = tl.replay.ReplayConfig

    def build_policy(self):
        self.network = self.add_network("network", {"q": (self.spaces.actions.sizes[0], 1.0)})

    def build_learner(self):
        self.optimizer = self.add_optimizer([self.network])

    def policy(self, step, state, key):
        return tl.Decision(
            tf.argmax(self.network(tl.ops.take(step, None), None)[0]["q"][0], -1), {}, state
        )

    def weight(self, unroll):
        return self.mean_weights(unroll.valid)

    def learn(self, unroll, key):
        self.optimizer.minimize(
            self.loss, (unroll.before, unroll.after.reward, self.weight(unroll))
        )

    def loss(self, batch):
        steps, reward, weight = batch
        error = tl.losses.squared_error(self.network(steps, None)[0]["q"][..., 0], reward)
        return tl.losses.Loss(tf.reduce_sum(weight * error), {})


def variant(base=Base, **methods):
    return type("Variant", (base,), methods)


def replay_of(agent):
    return agent.add_replay(2, {"advantage": 1})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a: a.add_optimizer([a.network]), "already has an optimizer 'main'"),
        (lambda a: [a.add_variable("noise", 0.0) for _ in "ab"], "already has local/noise"),
        (lambda a: a.add_network("network", {"q": (1, 1.0)}), "already has weights/network"),
        (lambda a: a.add_optimizer([tf.Variable(0.0)], "lost"), "weights that a checkpoint holds"),
        (lambda a: a.add_model("empty", lambda: keras.layers.Dense(1)), "no weights yet"),
        (lambda a: [replay_of(a), replay_of(a)], "one replay"),
        (
            lambda a: replay_of(a).add(blank_steps(), {"advantge": tf.zeros([1, 2, 1])}),
            "mean advantage",
        ),
        (
            lambda a: replay_of(a).add(blank_steps(), {"advantage": tf.zeros([2, 1, 1])}),
            r"be \[1, 2, 1\]",
        ),
        (lambda a: replay_of(a).add(blank_steps()), "must be given it"),
        (lambda a: replay_of(a).extra("advantge", None), "mean advantage"),
        (
            lambda a: [a.metrics.add({f"train/{i}": 0.0}) for i in range(200)],
            "train/128 does not fit",
        ),
        (lambda a: a.metrics.add({"train/q": tf.zeros([2])}), "one number"),
        (
            lambda a: a.optimizer.minimize(lambda _: tl.losses.Loss(tf.zeros([2]), {}), {}),
            "total is not",
        ),
    ],
)
def test_a_mistake_in_building_is_an_error(mistake, message):
    with pytest.raises(tl.UsageError, match=message):
        mistake(small(Base))


def blank_steps():
    return tl.Step({"observation": tf.zeros([1, 2, 1])}, *[tf.zeros([1, 2])] * 5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: variant(__init__=lambda self: None), "must not have an __init__"),
        (lambda: variant(Config=type("Config", (Base.Config,), {})), "@tfagents_lite.options"),
        (lambda: tl.options(type("Config", (Base.Config,), {"gamma": 0.5})), "Declare gamma"),
        (
            lambda: tl.options(type("C", (Base.Config,), {"__annotations__": {"x": int}, "x": 1})),
            "Declare x",
        ),
        (
            lambda: tl.train(variant(tl.Agent)),
            "must define build_learner, build_policy, learn, policy",
        ),
        (lambda: tl.train("tests.toys:Toy"), "subclass of tfagents_lite.Agent"),
        (
            lambda: small(
                variant(policy=lambda s, x, state, k: tl.Decision(x.reward, {}, state))
            ).fit(6),
            r"action must be int64 \[2\]",
        ),
    ],
)
def test_a_mistake_in_a_class_is_named(make, message):
    with pytest.raises(tl.UsageError, match=message):
        make()


@pytest.mark.parametrize(
    ("name", "method", "override", "metric", "expected"),
    [
        ("PPO", "policy_loss", lambda self, ratio, *_: 0 * ratio + 7, "loss/policy", 7),
        (
            "A2C",
            "targets",
            lambda self, _, values: (values[:-1] + 3, 0 * values[1:]),
            "loss/value",
            9,
        ),
        ("DQN", "td_loss", lambda self, taken, *_: 0 * taken[..., 0] + 7, "loss/q", 7),
        (
            "DQN",
            "exploration_rate",
            lambda self, progress: tf.constant(0.75),
            "train/epsilon",
            0.75,
        ),
        ("DQN", "bootstrap", lambda self, x, _: 0 * x[:, :, 0] + 1e6, "train/td_error", 0.99e6),
        (
            "SAC",
            "next_value",
            lambda self, batch: 0 * batch["reward"] + 1e6,
            "train/td_error",
            0.99e6,
        ),
    ],
)
def test_one_method_changes_a_loss_a_target_or_exploration(
    name, method, override, metric, expected
):
    agent = small(
        variant(getattr(tl.agents, name), **{method: override}), env_kwargs={"box": name == "SAC"}
    )
    assert agent.fit(6, verbose=0).history[metric] == pytest.approx([expected], rel=1e-4)


def test_a_class_that_cannot_be_imported_is_asked_for_by_name(tmp_path):
    mine = variant()
    run = train(mine, "tests.toys:Counter", tmp_path, total_steps=8, eager=True, eval_episodes=1)
    assert tl.evaluate(run, episodes=1).returns == (6,), "an export needs no class"
    with pytest.raises(tl.UsageError, match=r'custom_objects=\{"Variant": Variant\}'):
        tl.load(run)
    assert type(tl.load(run, custom_objects={"Variant": mine})) is mine


def forgetful_build(self):
    Base.build_learner(self)
    self.scale = tf.Variable(1.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"weight": lambda self, unroll: tf.ones(unroll.valid.shape)}, "row between two episodes"),
        ({"learn": lambda *_: None}, "No weight changed"),
        (
            {
                "build_learner": forgetful_build,
                "weight": lambda self, unroll: Base.weight(self, unroll) / self.scale.assign_add(9),
            },
            "after save and load",
        ),
    ],
)
def test_the_contract_test_names_a_broken_promise(methods, message):
    with pytest.raises(AssertionError, match=message):
        tl.testing.check_agent(variant(**methods))


def test_the_built_in_agents_use_nothing_private_of_the_base_class():
    private = {
        name for name in dir(small(Base)) if name.startswith("_") and not name.startswith("__")
    }
    for name in set(tl.agents.__all__) - {"Bandit"}:  # Its `act` and `observe` drive the runner.
        source = inspect.getsource(inspect.getmodule(getattr(tl.agents, name)))
        assert not private & set(re.findall(r"\.(_\w+)", source)), name
