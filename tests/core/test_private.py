"""Each private name of TensorFlow's and Keras's is hidden from the package, which still trains."""

import builtins
import functools
import re
import sys

import numpy as np
import pytest

import tfagents_lite as tl
from tests.helpers import ROOT, assert_same, small, state
from tfagents_lite.core import private
from tfagents_lite.core.lazy import keras
from tfagents_lite.ops import custom_call, resident

MODULES = ["context", "execute", "EagerTensor", "_pywrap_tfe", "gen_xla_ops"]


def called_by_the_package():
    return sys._getframe(2).f_globals.get("__name__", "").startswith("tfagents_lite.")


def forget_xlas_interface(monkeypatch):
    for module, name in ((resident, "available"), (custom_call, "_api")):
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))


def hide_import(monkeypatch, *hidden):
    def guarded(name, scope=None, local=None, names=(), level=0, real=builtins.__import__):
        if set(hidden) & set(names or ()) and called_by_the_package():
            raise ImportError(hidden)
        return real(name, scope, local, names, level)

    monkeypatch.setattr(builtins, "__import__", guarded)


def hide_attribute(monkeypatch, cls, hidden):
    def guarded(self, name):
        if name == hidden and called_by_the_package():
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    monkeypatch.setattr(cls, "__getattribute__", guarded, raising=False)


def trained(agent="DQN", **options):
    (agent := small(agent, **options)).fit(40, verbose=0)
    assert agent.updates
    return agent


@pytest.fixture(scope="module")
def usual():
    return state(trained(eager=False))


def test_only_one_module_imports_private_modules():
    pattern = r"tensorflow\.(python|compiler|core)|keras\.src"
    sources = (ROOT / "tfagents_lite").rglob("*.py")
    assert [path.name for path in sources if re.search(pattern, path.read_text())] == ["private.py"]


@pytest.mark.parametrize("name", MODULES)
def test_without_a_private_module_a_run_learns_the_same(name, usual, monkeypatch):
    hide_import(monkeypatch, name)
    if name in MODULES[3:]:
        forget_xlas_interface(monkeypatch)
    agent = trained(eager=False)
    assert not (private.quick_calls() and agent._trainer.runners.first.unroller.programs.shared)
    assert_same(state(agent), usual, atol=1e-6)


def test_xlas_structs_are_left_alone_in_a_version_that_was_not_checked(monkeypatch):
    forget_xlas_interface(monkeypatch)
    monkeypatch.setattr(custom_call, "VERSIONS", {(0, 0)})
    assert not resident.available()


@pytest.mark.slow
def test_overlap_takes_turns_if_the_written_variables_are_unknown(monkeypatch):
    options = dict(eager=False, compile="graph", overlap=True)
    concurrent = state(trained("PPO", **options))
    hide_import(monkeypatch, "auto_control_deps_utils", "execute")
    agent = trained("PPO", **options)
    assert not agent._trainer.runners.first.unroller._copies.concurrent
    assert_same(state(agent), concurrent, atol=1e-6)


def nested_model():
    inner = keras.Sequential([keras.layers.Dense(3), keras.layers.Dense(3, trainable=False)])
    ids = keras.Input((1,))
    looked_up = keras.layers.Flatten()(keras.layers.Embedding(99, 2)(ids))
    return keras.Model(ids, keras.layers.Dense(2)(inner(looked_up)))


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("layers.Layer", "_flatten_layers"),
        ("KerasTensor", "_keras_history"),
        ("Operation", "_inbound_nodes"),
    ],
)
def test_a_users_model_is_read_and_copied_without_a_private_name(owner, name, monkeypatch):
    layers = private.layers_of(model := nested_model())
    hide_attribute(monkeypatch, functools.reduce(getattr, owner.split("."), keras), name)
    assert private.layers_of(model) == layers
    before = model.get_weights()
    agent = trained(network=model, normalize_observations=True)
    changed = [not np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]
    assert changed == [weight.trainable for weight in model.weights]
    seen = np.float32([[3.0]])
    assert agent.inputs({"observation": seen})["observation"] == seen


@pytest.mark.parametrize(
    "name",
    [
        "_learning_rate",
        "_var_key",
        "_exclude_from_weight_decay",
        "_exclude_from_weight_decay_pattern",
    ],
)
def test_a_users_optimizer_is_copied_without_a_private_name(name, monkeypatch, caplog):
    hide_attribute(monkeypatch, keras.optimizers.Optimizer, name)
    fresh = functools.cache(private._shows_exclusions.__wrapped__)
    monkeypatch.setattr(private, "_shows_exclusions", fresh)
    optimizer = keras.optimizers.AdamW(keras.optimizers.schedules.ExponentialDecay(0.1, 10, 0.5))
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    agent = trained(tl.agents.DDPG, env_kwargs={"box": True}, optimizer=optimizer)
    rates = [float(x.learning_rate()) for x in agent._parts.optimizer_factory.followers]
    assert rates == pytest.approx([0.1 * 0.5 ** (agent.updates / 10)] * len(rates))
    assert ("exclude_from_weight_decay" in caplog.text) == (name != "_learning_rate")
