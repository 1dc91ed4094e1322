"""Tuple and Dict actions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

import tfagents_lite as tl
from benchmarks import tasks
from tests import toys
from tests.helpers import TINY, key, resolve, small, train
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.lazy import tf
from tfagents_lite.networks import Distribution

NESTED = spaces.Dict(
    move=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0.1, 0.3, (2, 1), np.float64)]),
    lights=spaces.MultiBinary(2),
    gears=spaces.MultiDiscrete([2, 3], start=[2**40, 0]),
)


class Mixed(toys.Toy):
    """It asserts that each action is in its space."""

    action_space = NESTED


def test_the_density_and_entropy_are_those_of_independent_entries():
    actions = Actions.of(
        spaces.Tuple([spaces.Box(0, 9, (1,)), spaces.Discrete(2), spaces.Box(0, 9, (1,))])
    )
    distribution = Distribution(actions, tf.constant([[0.5, 1.0, 2.0, -0.5, 0.0, -1.0]]))
    logs, first, second = special.log_softmax([1, 2]), stats.norm(0.5), stats.norm(-0.5, np.exp(-1))
    expected = first.logpdf(0.2) + logs[0] + second.logpdf(0.1)
    assert float(distribution.log_prob(tf.constant([[0.2, 0, 0.1]]))[0]) == pytest.approx(expected)
    entropy = first.entropy() - np.exp(logs) @ logs + second.entropy()
    assert float(distribution.entropy()[0]) == pytest.approx(entropy)
    assert distribution.choose(None).numpy().tolist() == [[0.5, 1, -0.5]]
    drawn = Distribution(actions, tf.zeros([2000, 6])).choose(key()).numpy()
    assert abs(np.corrcoef(drawn.T) - np.eye(3)).max() < 0.1, "each entry has noise of its own"


@pytest.mark.parametrize("name", ["A2C", "UNREAL", pytest.param("A3C", marks=pytest.mark.slow)])
def test_the_actor_critics_train_and_predict(name):
    agent = small(name, Mixed, num_envs=4, recurrent=True, lstm_size=4)
    agent.fit(30, verbose=0)
    assert agent.updates > 0 and agent.predict([1.0]) in NESTED


def test_the_export_has_an_output_for_each_entry(tmp_path):
    run = train("ppo", Mixed, tmp_path, **TINY | {"eval_episodes": 1})
    policy = tl.load_policy(run)
    assert policy([1.0]) in NESTED
    assert {name: (x.shape, x.dtype.name) for name, x in policy.outputs.items()} == {
        "action_gears": ((2,), "int64"), "probabilities_gears": ((2, 3), "float32"),
        "action_lights": ((2,), "int8"), "probabilities_lights": ((2,), "float32"),
        "action_move_0": ((), "int64"), "probabilities_move_0": ((3,), "float32"),
        "action_move_1": ((2, 1), "float64"), "value": ((), "float32"),
    }  # fmt: skip
    assert policy(np.ones((3, 1)))["move"][1].shape == (3, 2, 1)
    assert "action_move_1_1" in tl.record(run, tmp_path / "a.csv", episodes=1).read_text()


def test_a_vector_env_a_simulator_and_a_function_all_take_them():
    small("A2C", gym.vector.SyncVectorEnv([tasks.Orders] * 2)).fit(8, verbose=0)
    env = Mixed()
    agent = small("A2C", None, observation_space=env.observation_space, action_space=NESTED)
    agent.observe(*env.step(agent.act(env.reset()[0])))
    assert agent.steps == 1
    assert tl.evaluate(tasks.Orders.best, tasks.Orders, episodes=3).mean_return > 700


def test_a_compiled_env_gets_them_as_tensors():
    class Compiled(toys.CompiledFault):
        action_space = tasks.Orders.action_space

        def transition(self, state, action, random):
            return state, tf.cast(action[0], tf.float32) + action[1][:, 0], state[:, 0] == 0

    envs = resolve("ppo", Compiled)[1].batch(1)
    envs.reset(0)
    assert envs.step(tf.constant([[3, 7.5]], tf.float64)).reward[0] == 10.5
    single = Compiled()
    single.reset(seed=0)
    assert single.step((3, np.float32([7.5])))[1] == 10.5


def test_other_agents_name_those_that_can():
    with pytest.raises(
        tl.UsageError, match=r"cannot take Dict actions.*a2c, a3c, impala, ppo, unreal"
    ):
        resolve("sac", Mixed)


@pytest.mark.thorough
def test_the_whole_contract():
    tl.testing.check_agent(tl.agents.PPO, Mixed, recurrent=True)


@pytest.mark.parametrize("task", [tasks.Orders, tasks.Jobs])
@pytest.mark.thorough
def test_ppo_nears_the_best_return(task):
    agent = tl.agents.PPO(task, gamma=0.5, eval_episodes=0)
    agent.fit(100_000, verbose=0)
    assert agent.evaluate().mean_return > 0.9 * tl.evaluate(task.best, task).mean_return
