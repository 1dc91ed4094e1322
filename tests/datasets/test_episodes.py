import contextlib

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite
from tests.helpers import build, resolve, saved, train
from tfagents_lite import UsageError
from tfagents_lite.core.describing import describe
from tfagents_lite.core.lazy import tf
from tfagents_lite.datasets import dataset
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.replay.buffer import Position
from tfagents_lite.runners import prefill
from tfagents_lite.runners.group import RunnerGroup

SPACES = describe(gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(3, start=-1), {})
CLEAN = """episode,observation_0,observation_1,action,reward,terminated,truncated
0,0.5,-1,1,1.25,0,0
0,1.5,-2,-1,2,0,1
0,2.5,-3,,,,
1,3.5,-4,0,3,1,0
2,4.5,-5,1,4,0,0
2,5.5,-6,1,5,0,0
"""
HABITS = {
    "decimal commas": lambda x: x.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda x: "\n".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(",")) for line in x.split()
    ),
    "tabs": lambda x: x.replace(",", "\t"),
    "capitals": str.upper,
    "spaces": lambda x: x.replace(",", " , ").replace("observation_", "Observation "),
    "empty rows": lambda x: x.replace("\n", "\n\n,,,\n"),
    "title": lambda x: "Pump 4, reward log\n\n" + x,
    "words": lambda x: x.replace(",0,1\n", ",FALSE,True\n"),
    "joined": lambda x: x.replace("\n1,", f"\n{x.split()[0]}\n1,"),
    "notes": lambda x: x.replace("\n", ",note\n"),
}


def read(tmp_path, text, encoding="utf-8", newline="\n"):
    (tmp_path / "log.csv").write_text(text, encoding, newline=newline)
    return dataset.read(tmp_path / "log.csv", None, SPACES).stream


def test_episodes_with_and_without_a_closing_row(tmp_path):
    steps = read(tmp_path, CLEAN)
    assert steps.observation["observation"][:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 3.5, 4.5, 5.5]
    assert steps.reward.tolist() == [0, 1.25, 2, 0, 3, 0, 4]
    assert steps.action[~steps.first].tolist() == [1, -1, 0, 1]
    assert steps.first.tolist() == [1, 0, 0, 1, 0, 1, 0]
    assert steps.last.tolist() == [0, 0, 1, 0, 1, 0, 1]
    assert steps.terminal.tolist() == [0, 0, 0, 0, 1, 0, 0]


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_csv_as_people_save_it(habit, encoding, newline, tmp_path):
    ours = read(tmp_path, HABITS[habit](CLEAN), encoding, newline)
    tf.nest.map_structure(np.testing.assert_array_equal, ours, read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5,-2", "1.5,two", "line 3, column observation_1: expected a number"),
        ("1.5,-2", "1.5,", "line 3, column observation_1: .* not an empty cell"),
        ("1.5,-2", '"1,500",-2', "line 3, column observation_0"),
        ("-2,-1,2", "-2,2,2", "line 3, column action: .* from -1 to 1, not 2"),
        ("-2,-1,2", "-2,0.5,2", "line 3, column action"),
        ("-2,-1,2", "-2,-1,", "line 3, column reward"),
        ("-2,-1,2", "-2,-1,nan", "line 3, column reward"),
        ("3,1,0", "3,2,0", "line 5, column terminated: expected 0 or 1"),
        ("0,0.5", "0,0,5", "line 2, column 8"),
        ("0,0.5,-1,1,1.25,0,0", "0,0.5,-1,,,,", "line 2, column reward: .* close an episode"),
        ("terminated", "terminate", "no column terminated. Did you mean terminate"),
        ("episode", "observation_2", "only 2 entries"),
        ("episode", "action", "two columns named action"),
        ("reward", "pay", "no column reward. Its other columns are pay"),
    ],
)
def test_a_wrong_file_is_refused_by_line_and_column(old, new, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


@given(st.integers(0, len(CLEAN) - 1), st.text(max_size=3))
def test_any_damage_is_read_or_refused(tmp_path_factory, at, text):
    with contextlib.suppress(UsageError):
        steps = read(tmp_path_factory.mktemp("log"), CLEAN[:at] + text + CLEAN[at + 1 :])
        assert np.isfinite(steps.reward).all() and steps.last[-1]


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", observation=[1], action=[1], reward=np.array([{}], object))
    with pytest.raises(UsageError, match="cannot be read"):
        dataset.load(tmp_path / "log.npz")


@given(st.integers(2, 40), st.integers(1, 5), st.integers(2, 50))
def test_columns_hold_the_newest_transitions_once_each(count, envs, capacity):
    index = prefill._columns(count, envs, capacity)
    starts = sorted(index[:-1][index[:-1] >= 0])
    assert len(index) <= capacity
    assert starts == list(range(max(count - 1 - envs * (capacity - 1), 0), count - 1))


def test_replay_holds_the_files_transitions_and_no_others(tmp_path, caplog):
    (tmp_path / "log.csv").write_text(
        "observation,action,reward,terminated\n5,0,1,0\n6,1,2,1\n7,,,\n8,1,3,0\n9,,,"
    )
    job, source = resolve(
        "acer", "tests.toys:Counter", num_envs=2, eager=True, prefill=tmp_path / "log.csv"
    )
    runners = RunnerGroup(job, Replicas())
    with contextlib.closing(runners), runners.connected(source):
        prefill.prefill(runners, job.config.prefill)
        replay = runners.parts.replay
        steps = replay.steps(
            Position(tf.zeros([2], tf.int64), tf.range(2, dtype=tf.int64)).window(
                int(replay.written)
            )
        )
    seen, valid = steps.observation["observation"].numpy()[..., 0], ~steps.last.numpy()[:-1]
    moves = np.stack(
        [seen[:-1], steps.action[1:], steps.reward[1:], steps.terminal[1:], seen[1:]], -1
    )
    assert sorted(moves[valid].tolist()) == [[5, 0, 1, 0, 6], [6, 1, 2, 1, 7], [8, 1, 3, 0, 9]]
    assert steps.first.numpy()[-1].all(), "the live episodes start in replay too"
    assert "the current policy's stand in" in caplog.text


def test_acer_takes_missing_probabilities_as_its_own():
    parts = build("acer", "tests.toys:Counter", num_envs=1, unroll_length=3)
    unroll = parts.collect()
    batch = {"steps": unroll.steps, "state": unroll.states[:1], "weight": tf.ones([3, 1])}
    batch["transitions"] = parts.agent.rewards.transitions(unroll.steps)
    own, none = (
        parts.agent.loss(batch | {"behaviour": k * unroll.outputs["behaviour"]}) for k in (1, 0)
    )
    assert float(none.total) == pytest.approx(float(own.total), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "names"),
    [("CartPole-v1", ["a.npz", "a.csv"]), ("tests.toys:Everything", ["a.npz", "a.parquet"])],
)
@pytest.mark.usefixtures("without_xla")
def test_a_recording_prefills_replay(env, names, tmp_path):
    quick = dict(
        total_steps=0, eval_episodes=0, eager=True, hidden_sizes=(4,), initializer="fan_in"
    )
    run, read_back = train("a2c", env, tmp_path / "a2c", **quick), []
    for name in names:
        path = tfagents_lite.record(run, tmp_path / name, episodes=3, explore=True)
        data = dataset.read(path, None, resolve("dqn", env)[1].spaces)
        read_back.append((data.stream, data.behaviour))
    tf.nest.map_structure(np.testing.assert_array_equal, read_back[0], read_back[-1])
    assert data.episodes == 3 and data.behaviour.max() < 1
    with pytest.raises(UsageError, match="--overwrite"):
        tfagents_lite.record(run, path)
    options = dict(num_envs=2, warmup_steps=0, prioritized=True, replay_capacity=300, batch_size=4)
    options["n_step"] = 3  # The logs are shorter than the 8 steps that pictures take.
    learned = train(
        "dqn", env, tmp_path / "dqn", prefill=path, **quick | options | {"total_steps": 1}
    )
    assert saved(learned)["optimizer/main/count"] > 0, "it learns from its first step"


def log_of(header, row, order):
    """Four envs' episodes of 100 steps. The observation is the env and the step."""
    rows = (f"{row(env, t)},{env},{t},0,1,{int(t == 99)}" for env, t in order)
    return "\n".join([f"{header},observation_0,observation_1,action,reward,terminated", *rows])


IN_TURN = [(env, t) for t in range(100) for env in range(4)]


@pytest.mark.parametrize(
    ("header", "row", "order"),
    [
        ("episode", lambda env, t: env, IN_TURN),
        ("Env ID,episode,step", lambda env, t: f"{env},0,{t}", IN_TURN),
        ("worker_id", lambda env, t: env, sorted(IN_TURN, key=lambda x: (x[1] // 10, x))),
        ("episode_id", lambda env, t: f"run {env}", sorted(IN_TURN)),
        ("episode", lambda env, t: "" if t else env, sorted(IN_TURN)),
    ],
)
def test_every_step_is_read_into_its_own_episode(header, row, order, tmp_path, caplog):
    steps = read(tmp_path, log_of(header, row, order))
    assert steps.observation["observation"][~steps.last].tolist() == sorted(map(list, IN_TURN))
    assert steps.first.sum() == steps.terminal.sum() == 4 and "dropped" not in caplog.text


def test_episodes_that_break_off_are_not_joined_and_their_lost_steps_are_counted(tmp_path, caplog):
    order = [(env, t) for env, t in sorted(IN_TURN) if t < 50]
    steps = read(tmp_path, log_of("episode_id", lambda env, t: env % 2, order))
    assert steps.first.sum() == 4, "two files, each of which counts from 0"
    assert "4 of 200 steps are dropped" in caplog.text


def test_envs_that_nothing_tells_apart_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"line 3, column step: .* a column episode or env"):
        read(tmp_path, log_of("step", lambda env, t: t, IN_TURN))


def test_a_number_that_may_have_a_thousands_separator_is_refused(tmp_path):
    text = "observation_0;observation_1;action;reward;terminated\n1;2;0;980;0\n1;2;0;1.250;1\n"
    for unclear in (text, text.replace("\n", ";2.1\n")):  # An unused column settles nothing.
        with pytest.raises(UsageError, match=r"line 3, column reward: 1.250 may have a decimal"):
            read(tmp_path, unclear)
    for plain in (text.replace("980", "9.5"), text.replace(";", ",")):
        assert read(tmp_path, plain).reward[-1] == 1.25


@pytest.mark.parametrize(
    ("start", "kind"), [(b"\x89HDF\r\n\x1a\n", "HDF5"), (b"\1\0\0\2", "not text")]
)
def test_another_format_is_named(start, kind, tmp_path):
    (tmp_path / "log").write_bytes(start + bytes(99))
    with pytest.raises(UsageError, match=f"log is {kind}. Save its columns"):
        dataset.load(tmp_path / "log")


def test_a_file_that_does_not_fit_the_default_env_asks_for_the_env(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN.replace("-1,", "0,"))
    with pytest.raises(
        UsageError, match="CartPole-v1, which is the default: name yours with --env"
    ):
        train("dqn", None, tmp_path / "run", prefill=tmp_path / "log.csv", eager=True)
    assert not (tmp_path / "run").exists()
