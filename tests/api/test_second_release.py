"""Programs that follow the manual of release 4e7ac1c. The JSON file has what that manual showed."""

import json
import pkgutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite as tl
from tests.helpers import ROOT, run_example
from tfagents_lite.cli import commands
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.options import offered

MANUAL = json.loads(Path(__file__).with_name("second_release.json").read_text())
SMALL = dict(hidden_sizes=(4,), eager=True, eval_episodes=0)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_its_names_and_flags_exist_or_have_an_upgrade_step():
    for name in MANUAL["names"].split():
        pkgutil.resolve_name(f"tfagents_lite.{name}")
    flags = {x.name for name in commands.names() for x in offered(commands.find(name).options)}
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [
        x for x in MANUAL["flags"].split() if x not in flags and f"--{x}" not in changelog
    ] == []


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_its_examples_run():
    """`tests/test_docs.py` runs those that today's manual still has, word for word."""
    today = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    assert len(MANUAL["examples"]) == 12
    for code in MANUAL["examples"]:
        if code not in today:
            run_example(code, {"__name__": "__main__"})


class Shaped(tl.agents.DQN):
    """Treats a batch as the dict that the manual describes."""

    def sample(self, start, importance):
        batch = super().sample(start, importance)
        return {**batch, "bonus": tf.ones_like(batch["reward"])}

    def loss(self, batch):
        loss = super().loss(dict(batch, reward=batch["reward"] + batch["bonus"]))
        terms = tl.losses.weighted_sums({"train/bonus": batch["bonus"]}, batch["weight"])
        return tl.losses.Loss(loss.total, loss.metrics | terms, loss.per_sample)


@pytest.mark.slow
def test_an_agent_of_ones_own_is_fitted_saved_taught_by_hand_and_served():
    env, seen = gym.make("CartPole-v1"), []
    agent = Shaped(env, warmup_steps=8, batch_size=4, **SMALL)
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: seen.append(epoch))
    history = agent.fit(24, callbacks=[callback], log_every=8, verbose=0).history
    assert seen == [0, 1, 2] and history["train/bonus"][-1] == pytest.approx(1)
    assert agent.config.total_steps == 24 <= (steps := agent.steps)
    agent = tl.load(agent.save("saved"), env, custom_objects={"Shaped": Shaped})
    observation, _ = env.reset(seed=0)
    agent.observe(*env.step(agent.act(observation)))
    assert agent.steps == steps + 1
    result = agent.evaluate(episodes=2)
    assert isinstance(result, pkgutil.resolve_name("tfagents_lite.engine.evaluation.Evaluation"))
    assert tl.load_policy(agent.export("serving"))(observation) == agent.predict(observation)
    assert agent.model(np.float32([observation]))["action"][0] == agent.predict(observation)


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_logs_are_recorded_learned_from_and_judged():
    logs = tl.record(lambda x: int(x[2] > 0), "logs.csv", env="CartPole-v1", episodes=5)
    assert tl.datasets.load(logs).episodes == 5 and not tl.check("CartPole-v1").fault
    (agent := tl.agents.IQL(dataset=logs, batch_size=4, **SMALL)).fit(2, verbose=0)
    estimate = agent.evaluate(updates=2)
    assert isinstance(estimate, pkgutil.resolve_name("tfagents_lite.engine.estimates.Estimate"))
    assert estimate.episodes == 1 and agent.updates == 2
