"""Turn-based games."""

import contextlib

import numpy as np
import pytest

import tfagents_lite as tl
from benchmarks.tasks import takes_and_blocks
from tests import games
from tests.helpers import TINY, assert_same, logged, resolve, small, state, train
from tfagents_lite.evaluation.opponents import FunctionOpponent

NIM = "tests.games:Nim"


def takes_one(observation):
    return 1


def play(actions, size=2, **options):
    """By seat: the sticks that are left, rewards, and ends. The opponent always takes one."""
    source = resolve("ppo", NIM, **options)[1]
    opponent = FunctionOpponent(takes_one, source.spaces)
    with contextlib.closing(source.batch(size, opponent=opponent)) as envs:
        steps = [envs.reset(0), *(envs.step(np.array(action)) for action in actions)]
    rows = [(x.observation["observation"], x.reward, x.first, x.last, x.terminal) for x in steps]
    return np.array(rows, float).transpose(1, 2, 0).tolist()


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_each_move_is_credited_with_all_that_follows_until_the_next(workers):
    kwargs = {"sticks": 5, "price": 0.25}
    left, reward, first, last, terminal = play(
        [[1, 1], [2, 2], [1, 1]], env_kwargs=kwargs, env_workers=workers
    )
    assert [row[:2] for row in left] == [[5, 3], [4, 2]]
    assert reward == [[0, -0.25, -1.5, 0], [0, -0.25, 0.5, 0]], (
        "the first seat loses after its move"
    )
    assert last == terminal == [[0, 0, 1, 0]] * 2 and first == [[1, 0, 0, 1]] * 2
    assert [row[3] for row in left] == [4, 5], "the next game is from the other seat"


def test_a_time_limit_counts_own_moves_and_ends_on_an_own_turn():
    left, _, _, last, terminal = play(
        [[1] * 3], 3, env_kwargs={"sticks": 9, "players": 3}, max_episode_steps=1
    )
    assert left == [[9, 6], [8, 5], [7, 4]]
    assert (last, terminal) == ([[0, 1]] * 3, [[0, 0]] * 3)


def test_evaluation_takes_both_seats_and_counts_a_game_that_ends_before_its_turn():
    agent = small("A2C", NIM, env_kwargs={"sticks": 1})
    agent.fit(4, verbose=0)
    for env in (None, games.Nim(sticks=1)):
        result = agent.evaluate(env, episodes=6)
        assert (result.wins, result.draws, result.losses, result.mean_return) == (3, 0, 3, 0)
    assert "Wins 3, draws 0, losses 3." in str(result)


@pytest.mark.slow
def test_the_pool_keeps_earlier_policies_and_self_play_resumes_exactly(tmp_path):
    options = dict(
        pool_size=2, pool_every=5, recurrent=True, lstm_size=4, total_steps=99, eager=False
    )
    whole, part = (small("A2C", NIM, env_kwargs={"sticks": 9}, **options) for _ in range(2))
    first = state(whole)["weights/network/policy/0"]
    part.fit(8, verbose=0)
    pool = state(part)["local/pool/weights/network/policy/0"]
    assert (pool[0] == first).all() and pool[1].any() and (pool[1] != first).any()
    part = tl.load(part.save(tmp_path))
    part.fit(16, verbose=0), whole.fit(24, verbose=0)
    assert_same(state(part), state(whole))


def test_the_pools_share_of_the_games_is_played_by_an_earlier_policy():
    agent = small("A2C", NIM, pool_share=0.25, opponent_epsilon=0)
    opponent, bias = agent._trainer.runners.first._opponent, agent.network.heads[0].bias
    seen = {"observation": np.full(4, 4), "action_mask": np.ones((4, 2), np.int8)}
    given = seen, np.zeros(4, "f"), np.zeros((4, 0), "f"), np.ones(4, bool), np.int32([0, 0])
    bias.assign([50, 0])
    assert opponent(*given)[0].tolist() == [1, 1, 1, 1]
    bias.assign([0, 50])
    assert opponent(*given)[0].tolist() == [1, 2, 2, 2]


@pytest.mark.slow
def test_an_opponent_is_a_function_a_name_a_run_or_an_agent(tmp_path):
    run = train(
        "dqn", NIM, tmp_path, **TINY | dict(eval_episodes=2, opponent=takes_one, warmup_steps=0)
    )
    assert sum(logged(run)[-1][f"eval/{name}"] for name in ("wins", "draws", "losses")) == 1
    for opponent in (f"{__name__}:takes_one", run, tl.load(run)):
        result = tl.evaluate(run, episodes=4, opponent=opponent)
        assert result.wins + result.losses == 4
    with pytest.raises(tl.UsageError, match=r"chose 2; the legal moves are \[1\]"):
        tl.evaluate(run, episodes=40, opponent=lambda _: 2, env=lambda: games.Drawn(4))
    assert isinstance(tl.make_env(run), games.Nim)


@pytest.mark.parametrize(
    ("name", "seats", "players"),
    [
        ("connect_four_v3", 2, 0),
        ("classic/tictactoe-v3", 2, 0),
        ("pettingzoo.classic.rps.rps:env", 2, 0),
        ("classic/rps-v2", 0, 2),
    ],
)
def test_pettingzoos_names(name, seats, players):
    spaces = resolve("ppo", name)[1].spaces
    assert (spaces.seats, len(spaces.players)) == (seats, players)


def test_what_cannot_be_played_says_what_would():
    class Unlike(games.Nim):
        def observation_space(self, agent):
            return games.spaces.Discrete(5 + (agent == "b"))

    with pytest.raises(tl.UsageError, match="Give all the same spaces"):
        resolve("ppo", Unlike)
    with pytest.raises(tl.UsageError, match="for turn-based games"):
        resolve("ppo", "CartPole-v1", opponent="runs/other")
    with pytest.raises(tl.UsageError, match="expected random, a run or module:function"):
        resolve("ppo", NIM, opponent="nobody")


def test_the_benchmarks_opponent_takes_a_win_before_it_blocks_one():
    board, legal = np.zeros((6, 7, 2), np.int8), np.ones(7, np.int8)
    board[5, :3, 1] = 1
    assert takes_and_blocks({"observation": board, "action_mask": legal}) == 3
    board[3:, 6, 0] = 1
    assert takes_and_blocks({"observation": board, "action_mask": legal}) == 6


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("PPO", 20_000), ("DQN", 6000)])
@pytest.mark.cases_in_ci("PPO")
def test_self_play_finds_the_winning_strategy(name, steps):
    agent = getattr(tl.agents, name)(lambda: games.Drawn(8), eval_episodes=0, pool_every=2000)
    agent.fit(steps, verbose=0)
    left = np.array([2, 4, 5, 7, 8])
    taken = agent.predict(left, info={"action_mask": np.ones((5, 2))})
    assert taken.tolist() == (left % 3).tolist(), "it leaves a multiple of three"


def test_an_opponents_fraction_is_refused_and_not_rounded():
    with pytest.raises(tl.UsageError, match=r"The opponent gave 0\.7"):
        small("A2C", "tests.games:Nim").evaluate(episodes=2, opponent=lambda seen: 0.7)
