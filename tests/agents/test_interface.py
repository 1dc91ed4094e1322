"""An agent as an object: its keywords, `fit`, `predict`, `model`, `save` and `load`."""

import inspect
import pydoc
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests import games, toys
from tests.helpers import ROOT, assert_same, logged, small, state, train
from tfagents_lite.core.lazy import keras, tf


def test_keywords_are_flags_and_presets_apply():
    agent = tl.agents.PPO("CartPole-v1", clip="0.1")
    assert (agent.config.clip, agent.config.epochs, agent.config.layer_norm) == (0.1, 8, True)
    assert inspect.signature(tl.agents.PPO).parameters["clip"].default == 0.2
    assert "clip: Clip range of the" in pydoc.render_doc(tl.agents.PPO)
    assert all(
        x in str(agent) for x in ("PPO on CartPole-v1", "clip=0.1", "(64, 64)", "Discrete [2]")
    )
    assert "QRDQN" in dir(tl.agents)
    with pytest.raises(tl.UsageError, match="Did you mean --gamma"):
        tl.agents.PPO("CartPole-v1", gama=0.9)
    with pytest.raises(AttributeError, match="Did you mean PPO"):
        tl.agents.PP0  # noqa: B018


def test_fit_counts_writes_nothing_and_keys_its_history_as_a_run_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = small("A2C", eval_episodes=1, log_every=12, eval_every=24)
    history = agent.fit(24, verbose=0)
    assert isinstance(history, keras.callbacks.History)
    assert (agent.steps, agent.updates, list(tmp_path.iterdir())) == (24, 4, [])
    assert (history.epoch, history.history["step"]) == ([0, 1], [12, 24])
    assert_allclose(history.history["eval/return"], [np.nan, 6])

    later = agent.fit(12, verbose=0, logdir="run")
    assert later.history.keys() >= logged("run")[-1].keys() >= {"step", "loss/total", "info/depth"}
    assert tl.evaluate("run", episodes=1).returns == (6,)
    assert small("A2C", logdir="run", eval_episodes=1).steps == agent.steps == 36


@pytest.mark.parametrize(
    ("given", "rates"), [({"total_steps": 48}, [7 / 8, 5 / 8]), ({}, [1 / 2, 1 / 4])]
)
def test_schedules_run_to_total_steps_or_to_the_end_of_the_call(given, rates):
    agent = small("A2C", anneal_learning_rate=True, learning_rate=1, log_every=1, **given)
    found = [agent.fit(12, verbose=0).history["train/learning_rate"][-1] for _ in range(2)]
    assert found == pytest.approx(rates)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("PPO", lambda: gym.make("CartPole-v1")),
        ("DQN", lambda: "lite/CartPole-v1"),
        ("SAC", lambda: "Pendulum-v1"),
    ],
)
@pytest.mark.cases_in_ci("DQN")
def test_two_fits_are_one_also_with_keras_parts_and_across_a_save(name, env, tmp_path):
    def make():
        keras.utils.set_random_seed(0)
        optimizer = keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.01, 50))
        model = toys.dropout_torso((3,) if name == "SAC" else (4,))
        return small(name, env(), network=model, optimizer=optimizer, eager=False, total_steps=90)

    whole, halves = make(), make()
    whole.fit(90, verbose=0)
    halves.fit(37, verbose=0)
    loaded = tl.load(halves.save(tmp_path), env())
    for agent in (halves, loaded):
        agent.fit(53, verbose=0)
        assert_same(state(agent), state(whole))
        assert int(agent.optimizer.rule.optimizer.iterations) == whole.updates > 0


def test_any_run_loads_predicts_without_its_env_and_stays_as_it_is(maze_run, monkeypatch):
    before = {path: path.stat().st_mtime_ns for path in maze_run.logdir.rglob("[!.]*")}
    observation = tl.make_env(maze_run).reset(seed=0)[0]
    monkeypatch.delitem(gym.registry, "lite/Maze-v0")
    agent, values = tl.load(maze_run), []
    assert isinstance(agent, tl.agents.UNREAL)
    assert (agent.steps, agent.updates) == (maze_run.summary["steps"], maze_run.summary["updates"])
    for fresh in (True, False, True):
        if fresh:
            agent.reset()
        assert agent.predict(observation) in range(4)
        values.append(agent._predictors[""].outputs["value"])
    assert values[0] == values[2] != values[1]
    assert_allclose(agent.model(observation[None])["value"], [values[0]], atol=1e-6)
    with pytest.raises(tl.UsageError, match="holds a run with its logs"):
        agent.save(maze_run)
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert set(maze_run.logdir.rglob("[!.]*")) == set(before)


def test_save_replaces_only_an_earlier_save(tmp_path):
    first, second = small("A2C"), small("PPO")
    first.fit(12, verbose=0)
    first.save(tmp_path / "agent")
    (tmp_path / "agent" / "notes.txt").write_text("mine")
    assert isinstance(tl.load(second.save(tmp_path / "agent")), tl.agents.PPO)
    assert tl.load(tmp_path / "agent").steps == 0
    assert (tmp_path / "agent" / "notes.txt").exists()
    (tmp_path / "config.json").write_text('{"theirs": 1}')
    with pytest.raises(tl.UsageError, match="not a run's config"):
        first.save(tmp_path)
    assert (tmp_path / "config.json").read_text() == '{"theirs": 1}'


def test_a_run_of_several_envs_goes_on_with_one_instance(tmp_path, caplog):
    agent = small("DQN")
    agent.fit(12, verbose=0)
    loaded = tl.load(agent.save(tmp_path), toys.Counter(), eager=True)
    assert "start afresh" in caplog.text
    assert_same(*({k: x for k, x in state(a).items() if "local" not in k} for a in (agent, loaded)))
    loaded.fit(6, verbose=0)
    assert (loaded.config.unroll_length, loaded.updates) == (8, agent.updates + 1)


def test_two_agents_cannot_both_write_one_run(tmp_path):
    first, second = (small("A2C", logdir=tmp_path) for _ in range(2))
    first.save(tmp_path)
    with pytest.raises(tl.UsageError, match="Something else has changed"):
        second.fit(6, verbose=0)


@pytest.mark.slow
def test_the_model_is_live_and_takes_observations_as_the_env_gives_them(tmp_path):
    agent = small("PPO", "tests.toys:Everything", epochs=1, normalize_observations=True)
    model, observation = agent.model, toys.Everything().reset(seed=0)[0]
    del observation["mission"]
    batch = tf.nest.map_structure(lambda x: np.stack([x, x]), observation)
    before, weights = model(batch), model.get_weights()
    agent.fit(6, verbose=0)
    after = model(batch)
    assert after.keys() == {"action", "probabilities", "value", "input_distance", "farthest_input"}
    assert after["value"][0] != before["value"][0]
    assert after["action"][0] == agent.predict(observation)
    served = tl.load_policy(agent.export(tmp_path).parent)
    served(observation)
    assert served.outputs["value"] == pytest.approx(float(after["value"][0]), abs=1e-5)
    model.set_weights(weights)
    assert_same(model(batch), before)
    with pytest.raises(tl.UsageError, match="takes a single observation"):
        model(observation)


def test_the_model_summarizes_and_predicts_as_keras_models_do(capsys):
    agent = small("DQN", "CartPole-v1")
    agent.model.summary()
    assert "Trainable params: 30" in capsys.readouterr().out
    assert agent.model.predict(np.zeros((3, 4)), verbose=0)["q_values"].shape == (3, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports", ["tfagents_lite, keras", "keras, tfagents_lite", "tfagents_lite, tensorflow, keras"]
)
@pytest.mark.cases_in_ci("keras, tfagents_lite")
def test_a_saved_model_loads_after_importing_the_package(imports, tmp_path):
    agent = small("SAC", "Pendulum-v1", network=toys.dropout_torso, normalize_observations=True)
    agent.fit(16, verbose=0)
    agent.model.save(tmp_path / "policy.keras")
    code = f"import sys, numpy, {imports}; m = keras.saving.load_model(sys.argv[1]); "
    code += "print(float(m(numpy.ones((1, 3)))['action'][0, 0]))"
    said = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "policy.keras"], cwd=ROOT
    )
    assert float(said) == pytest.approx(agent.predict(np.ones(3))[0], abs=1e-6)


def test_a_held_out_env_is_the_one_that_is_evaluated(tmp_path):
    agent = small("A2C", eval_episodes=1)
    assert agent.fit(6, eval_env=toys.Toy(), verbose=0).history["eval/return"] == [5]
    assert agent.fit(6, verbose=0).history["eval/return"] == [6]
    held_out = dict(eval_env="CartPole-v1", eval_env_kwargs={"sutton_barto_reward": True})
    run = train("a2c", "CartPole-v1", tmp_path, total_steps=8, num_envs=1, eager=True, **held_out)
    assert run.summary["eval_mean_return"] == -1
    with pytest.raises(tl.UsageError, match="other observations"):
        agent.fit(6, eval_env="CartPole-v1")


def test_an_interrupted_fit_can_go_on():
    agent = small("A2C", log_every=6)
    press = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt, match="Another fit"):
        agent.fit(600, callbacks=[press], verbose=0)
    agent.close()
    agent.fit(12, verbose=0)
    assert agent.steps == 18


def test_the_players_of_a_game_each_predict():
    game = games.Levers(unlike=True)
    agent = small("A2C", game)
    agent.fit(8, verbose=0)
    assert agent.predict(0, player="right") in game.action_space("right")
    with pytest.raises(tl.UsageError, match="player="):
        agent.predict(0)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda agent: agent.fit(-1), "whole number of steps"),
        (lambda agent: agent.fit(6, gamma=0.5), "when you make or load"),
        (lambda agent: agent.fit(6, evalenv="x"), "Did you mean --eval_env"),
        (lambda agent: agent.act([0.0]), "num_envs=1"),
        (lambda _: small("A2C", strategy="multi_worker", eager=False), "tfagents_lite.train"),
        (lambda _: small("VAE").predict([0.0]), "no policy"),
    ],
)
def test_misuse_is_named(use, message):
    with pytest.raises(tl.UsageError, match=message):
        use(small("A2C"))
