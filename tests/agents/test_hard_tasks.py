"""With default settings, agents learn the right thing where it is easy to learn a wrong one."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from benchmarks.tasks import Cue
from tests import toys
from tests.helpers import small
from tfagents_lite.core.lazy import tf
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.optimizers.input_penalty import shrunk_rows


def trained(name, env, steps, **options):
    agent = getattr(tl.agents, name)(env, total_steps=steps, eval_episodes=0, **options)
    agent.fit(verbose=0)
    return agent


class Investment(toys.Toy):
    """Quit at once for 0, or pay 1 for 20 steps and then earn 1.5 for 20."""

    observation_space = spaces.Box(0, 40, (1,))
    limit = 99

    def observe(self):
        return np.float32([self.t])

    def pay(self, action):
        self.quit = self.t == 0 and action == 0
        return 0 if self.quit else -1 if self.t < 20 else 1.5

    def ended(self):
        return self.quit or self.t == 40


@pytest.mark.slow
@pytest.mark.parametrize("name", ["C51", "Rainbow"])
@pytest.mark.cases_in_ci("C51")
def test_the_atoms_reach_the_value_of_an_investment(name):
    outputs = trained(name, Investment, 12_000, hidden_sizes=(64, 64)).model(
        np.float32([[0], [20]])
    )
    assert outputs["action"][0] == 1
    assert outputs["value"].numpy() == pytest.approx([4.15, 27.3], abs=1)


def test_the_range_of_returns_covers_those_that_follow_a_step():
    agent = small("C51", gamma=0.5)
    reward, ended = np.float32([0, -8, 4, 4, 9, 9]), np.array([0, 0, 0, 1, 0, 0], bool)
    steps = tl.Step({}, *(tf.constant(x[:, None]) for x in (reward, ~ended, ended, ended)))
    agent.rewards.cover(steps, tf.constant([[True]] * 3 + [[False]] * 2), Replicas())
    assert list(map(float, agent.rewards.return_range())) == [-8 + 0.5 * 6, 4 + 0.5 * 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "noise"),
    [("DQN", (4, 0.0)), ("DQN", (30, 1.0)), ("TD3", (30, 1.0))],
)
@pytest.mark.cases_in_ci("DQN-noise1")
def test_inputs_of_pure_noise_are_not_memorized(name, noise):
    """`benchmarks.defaults` has this for every agent with a replay."""
    task = dict(noisy_inputs=noise[0], box=name == "TD3")
    cheaper = dict(hidden_sizes=(64, 64)) if name == "TD3" else {}
    agent = trained(name, Cue, 20_000, env_kwargs=task | dict(reward_noise=noise[1]), **cheaper)
    assert agent.evaluate(env_kwargs=task).mean_return >= 9.5


def test_the_group_lasso_by_hand():
    kernel = tf.constant([[3.0, -3.0], [0.1, 0.1], [0.0, 0.0], [1.0, 2.0]])
    shrunk = shrunk_rows(kernel, tf.constant([1.0, 1.0, 1.0, 0.0]))
    np.testing.assert_allclose(shrunk, [[2, -2], [0, 0], [0, 0], [1, 2]], atol=1e-6)


class NoiseAndClock(toys.Toy):
    observation_space = spaces.Dict(day=spaces.Discrete(2), x=spaces.Box(-99, 99, (2,)))
    limit = 20

    def observe(self):
        return dict(day=self.np_random.integers(2), x=np.float32([self.np_random.normal(), self.t]))


@pytest.mark.slow
def test_only_numbers_that_are_drawn_afresh_are_penalized():
    agent = small("DQN", NoiseAndClock, input_penalty=1e5, learning_rate=1e-5, warmup_steps=190)
    before = agent.network.torso.hidden[0].kernel.numpy()
    agent.fit(220, verbose=0)
    after = agent.network.torso.hidden[0].kernel.numpy()
    np.testing.assert_allclose(after, before * np.array([[1], [1], [0], [1]]), atol=1e-3)


class Lookup(toys.Toy):
    """Each of 40 ids has its own action."""

    observation_space, action_space = spaces.Box(0, 39, (1,), np.int64), spaces.Discrete(4)
    answers, limit = np.random.default_rng(0).integers(4, size=40), 1

    def observe(self):
        self.id = self.np_random.integers(40, size=1)
        return self.id

    def pay(self, action):
        return float(action == self.answers[self.id[0]])


@pytest.mark.slow
def test_a_model_with_an_embedding_learns_every_id():
    model = keras.Sequential([keras.layers.Embedding(40, 16), keras.layers.Flatten()])
    agent = trained("DQN", Lookup, 6_000, network=model, gamma=0, learning_rate=0.01)
    assert (agent.predict(np.arange(40)[:, None]) == Lookup.answers).all()


class Switch(toys.Toy):
    """The first number names the action that pays. The second is a setting that never varies."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, outlier=None, setting=5.0):
        self.outlier, self.setting = outlier, setting

    def observe(self):
        self.cue = self.np_random.integers(2)
        shown, self.outlier = self.outlier or self.cue, None
        return np.float32([shown, self.setting])

    def pay(self, action):
        return float(action == self.cue)


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [99999, 3e38])
@pytest.mark.cases_in_ci("99999")
def test_one_outlier_loses_no_feature_and_fine_tuning_keeps_the_policy(outlier, tmp_path):
    env = Switch()
    agent = tl.agents.PPO(env, total_steps=6_000, eval_episodes=0)
    env.outlier = outlier
    agent.fit(verbose=0)
    assert agent.evaluate(Switch(), episodes=20).mean_return == 5
    tuned = trained("PPO", Switch(setting=5.01), 2_000, init_from=agent.save(tmp_path))
    assert tuned.evaluate(episodes=20).mean_return == 5


@pytest.mark.thorough
def test_fine_tuning_sac_is_as_good_as_its_policy_from_the_first_step(tmp_path):
    trained("SAC", "lite/Pendulum-v1", 12_000, hidden_sizes=(64, 64)).save(tmp_path)
    agent = tl.agents.SAC("lite/Pendulum-v1", init_from=tmp_path, seed=1, eval_episodes=0)
    returns = agent.fit(3_000, verbose=0).history["episode/return"]
    assert np.nanmean(returns) > -250 and agent.updates > 2_000


@pytest.mark.slow
def test_cql_holds_unlogged_actions_down_on_logs_that_it_fits_exactly():
    log = dict(observation=np.tile(np.arange(4.0), 100), action=[0] * 400, reward=[-1] * 400)
    log["terminated"] = np.tile([0, 0, 0, 1], 100)
    agent = tl.agents.CQL(dataset=log, action_space="Discrete(3)", total_steps=3_000)
    agent.fit(verbose=0)
    q = agent.model(np.arange(4.0))["q_values"].numpy()
    assert agent.recent_td_loss < 1e-6 and (q[:, 1:] < q[:, :1] - 0.1).all()


class Barren(toys.Toy):
    """It costs 1 a step and never terminates, until `changed` names something that then differs."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)

    def __init__(self):
        self.changed, self.taken = "", []

    def observe(self):
        return np.float32([0])

    def pay(self, action):
        self.taken.append(action)
        return -1.0 - (self.changed == "reward" and self.t == 2)

    def ended(self):
        return self.changed == "ending" and self.t == 3


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["reward", "ending"])
def test_exploration_does_not_decay_until_a_reward_tells_actions_apart(changed):
    options = dict(total_steps=200, exploration_fraction=0.05, epsilon_end=0, epsilon_repeat=0)
    agent = small("DQN", env := Barren(), learning_rate=1e-12, **options)
    agent.fit(80, verbose=0)
    assert len(set(env.taken[-30:])) == 4
    env.changed = changed
    agent.fit(80, verbose=0)
    assert len(set(env.taken[-30:])) == 1
