"""Each warning, from a run that is broken on purpose."""

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite as tl
from tests.helpers import small, train
from tests.toys import Toy
from tfagents_lite.core.lazy import keras
from tfagents_lite.trainer import health

RAW = dict(preset="none", hidden_sizes=(16,), eval_episodes=0, compile="graph")


class Aim(Toy):
    """Pays for an action whose sign is that of the observation, less `offset`."""

    def __init__(self, box=False, offset=0.0, pay=1.0):
        self.offset, self.unit = offset, pay
        if box:
            self.action_space = gym.spaces.Box(-1, 1, (1,))

    def observe(self):
        self.seen = self.np_random.uniform(-1, 1)
        return np.float32([self.seen + self.offset])

    def pay(self, action):
        sign = action[0] if self.action_space.shape else 2 * action - 1
        return self.unit * float(sign * self.seen)


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(health, "FEWEST_STEPS", 100)


def warnings(caplog, agent, env, steps=1000, **options):
    agent(Aim, env_kwargs=env, **RAW | options).fit(steps, log_every=steps // 50, verbose=0)
    return [r.getMessage() for r in caplog.records if r.levelname == "WARNING"]


def said_once(found, *phrases):
    (message,) = [message for message in found if phrases[0] in message]
    return all(phrase in message for phrase in phrases)


def test_actions_stuck_at_a_bound(caplog):
    env = dict(box=True, offset=1e4)
    found = warnings(caplog, tl.agents.DDPG, env, warmup_steps=100, batch_size=16)
    assert said_once(found, "stuck at a bound", "--normalize_observations")


def test_q_values_far_beyond_any_return(caplog):
    env = dict(pay=1e-5, offset=30)
    found = warnings(caplog, tl.agents.DQN, env, warmup_steps=100, target_period=10)
    assert said_once(found, "Q values average", "--normalize_returns")


def test_a_policy_that_collapsed_early(caplog):
    options = dict(optimizer="adam", learning_rate=0.5, activation="relu")
    found = warnings(caplog, tl.agents.A2C, dict(offset=100), 4000, **options)
    assert said_once(found, "collapsed early", "--learning_rate", "--entropy_weight")


@pytest.mark.slow
def test_mostly_dead_units(caplog):
    options = dict(warmup_steps=100, learning_rate=3, hidden_sizes=(32, 32, 32))
    found = warnings(caplog, tl.agents.DQN, dict(offset=5), **options)
    assert said_once(found, "hidden units of the network are dead", "--layer_norm")


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_no_reward_is_said_once_also_across_resuming(caplog, tmp_path):
    options = dict(RAW, env_kwargs={"pay": 0}, log_every=100, eager=True, unroll_length=25)
    for steps in (1600, 3200):
        train("a2c", Aim, tmp_path, total_steps=steps, num_envs=4, **options)
    assert caplog.text.count("No reward has been seen") == 1


@pytest.mark.slow
def test_the_same_return_in_every_episode(caplog):
    small("A2C", "tests.toys:Toy", unroll_length=25).fit(1000, log_every=50, verbose=0)
    assert caplog.text.count("Every episode has returned 5,") == 1


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_final_policy_much_worse_than_the_best_and_silence_otherwise(spoiled, caplog):
    agent = tl.agents.A2C(Aim, **RAW | dict(optimizer="adam", learning_rate=0.01, eval_episodes=30))

    def spoil(epoch, logs):
        if spoiled and agent.steps > 3500:
            agent.model.optimizer.learning_rate = 0
            for weight in agent.network.heads[0].weights:
                weight.assign(0 * weight)

    callback = keras.callbacks.LambdaCallback(on_epoch_end=spoil)
    agent.fit(4000, callbacks=[callback], eval_env=Aim, eval_every=1000, log_every=100, verbose=0)
    found = [r.getMessage() for r in caplog.records if r.levelname == "WARNING"]
    assert said_once(found, "The final policy scores", "anneal") if spoiled else not found
