import shutil

import numpy as np
import pytest

import tfagents_lite
from tests.games import Levers
from tests.helpers import assert_same, build, logged, resolve, saved, train
from tfagents_lite import UsageError

LEVERS = "tests.games:Levers"


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "players"), [("a2c", "shared"), ("ppo", "independent")])
@pytest.mark.cases_in_ci("ppo")
def test_both_ways_solve_a_game_that_needs_both_players(agent, players, tmp_path):
    options = dict(total_steps=8000, unroll_length=10, learning_rate=0.01, hidden_sizes=(16,))
    options |= dict(
        env_kwargs={"unlike": players == "independent"}, eval_every=0, checkpoint_every=7000
    )
    run = train(agent, LEVERS, tmp_path / "whole", players=players, **options)
    assert run.summary["eval_mean_return"] == 4
    assert logged(run)[-1]["info/reward/left"] > 0.5, "by chance it is 0.11"

    game, total = tfagents_lite.make_env(run), 0
    policies = {p: tfagents_lite.load_policy(run, player=p) for p in game.possible_agents}
    seen, _ = game.reset(seed=1)
    while game.agents:
        seen, rewards, *_ = game.step({p: policies[p](seen[p]) for p in game.agents})
        total += rewards["left"]
    assert total == 4
    if players == "independent":
        assert sorted(path.name for path in run.export.iterdir()) == ["left", "right"]
        with pytest.raises(UsageError, match="player="):
            tfagents_lite.load_policy(run)
        broken = shutil.copytree(run, tmp_path / "broken")
        shutil.rmtree(broken / "checkpoints" / f"step-{run.summary['steps']}")
        assert_same(saved(train(agent, None, broken)), saved(run))


def test_a_player_who_leaves_early_is_masked_and_the_other_plays_on():
    parts = build(
        "a2c", LEVERS, env_kwargs={"leaves_at": 2}, num_envs=1, unroll_length=6, recurrent=True
    )
    unroll = parts.collect()
    steps, _ = parts.agent.view(parts.agent.groups[0], unroll.steps, unroll.states)
    np.testing.assert_array_equal(steps.first.numpy().T, [[1, 0, 0, 0, 0, 1, 0]] * 2)
    np.testing.assert_array_equal(
        steps.last.numpy().T, [[0, 0, 0, 0, 1, 0, 0], [0, 0, 1, 1, 1, 0, 0]]
    )
    np.testing.assert_array_equal(steps.terminal.numpy().T, [[0] * 7, [0, 0, 1, 0, 0, 0, 0]])
    np.testing.assert_array_equal(steps.action[1:], unroll.steps.action[1:, 0])


@pytest.mark.parametrize(
    ("agent", "env", "options", "message"),
    [
        ("dqn", LEVERS, {}, "use a2c or ppo"),
        (
            "ppo",
            LEVERS,
            {"players": "shared", "env_kwargs": {"unlike": True}},
            "--players=independent",
        ),
        ("ppo", "CartPole-v1", {"players": "shared"}, "needs a PettingZoo"),
        ("vae", "pettingzoo.classic.rps.rps:env", {}, "plays alone"),
    ],
)
def test_what_cannot_be_played_is_refused(agent, env, options, message):
    with pytest.raises(UsageError, match=message):
        resolve(agent, env, **options)


def test_pettingzoos_own_pong_is_shrunk_and_gives_a_finite_update():
    env = "pettingzoo.butterfly.cooperative_pong.cooperative_pong:parallel_env"
    options = dict(num_envs=1, unroll_length=2, torso="unreal", initializer="fan_in")
    parts = build("a2c", env, env_kwargs={"render_mode": "rgb_array"}, **options)
    before, unroll = parts.weights(), parts.collect()
    parts.agent.learn(unroll, np.uint64(0))
    assert np.max(unroll.steps.observation["player_0_observation"]) > 100, "paddles are drawn"
    assert parts.source.spaces.players[0].spaces.fields[0].shape == (84, 84, 3)
    assert all(np.isfinite(x).all() for x in parts.weights().values())
    assert any((before[name] != x).any() for name, x in parts.weights().items())


def test_without_possible_agents_the_players_are_those_who_start():
    class Unlisted(Levers):
        @property
        def possible_agents(self):
            raise AttributeError

        def reset(self, seed=None, options=None):
            self._random, self._t, self.agents = np.random.default_rng(seed), 0, ["left", "right"]
            return self._show(), {}

    assert build("a2c", Unlisted, num_envs=1).collect().valid.numpy().sum() > 3
