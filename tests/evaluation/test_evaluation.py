import contextlib

import gymnasium as gym
import pytest
from PIL import Image

import tfagents_lite
from tests.helpers import assert_same, build
from tfagents_lite import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.run_config import EnvConfig
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.evaluation.evaluator import Evaluator
from tfagents_lite.serving import loading
from tfagents_lite.serving.signatures import ServingPolicy


def evaluate(env, episodes, cap=1000):
    parts = build("ppo", f"tests.toys:{env}")
    before = parts.weights()
    with contextlib.closing(
        Evaluator(ServingPolicy(parts.agent), 0, parts.source, episodes, cap)
    ) as evaluator:
        result = evaluator(0)
    assert_same(parts.weights(), before)  # The normalizers' statistics are among these.
    return result


def test_short_episodes_are_not_favoured():
    assert evaluate("ShortOrLong", 20).mean_length == 50.5


def test_an_endless_env_is_cut_at_the_cap_with_a_notice(caplog):
    assert evaluate("Endless", 3, cap=40) == Evaluation((40,) * 3, (40,) * 3, cut=3)
    assert "cap of 40 steps" in caplog.text


@pytest.mark.parametrize(("render", "modes"), [(True, ["rgb_array", None]), (False, [None] * 2)])
def test_only_an_env_that_may_be_drawn_has_a_render_mode(render, modes):
    given = []

    def make(render_mode=None):
        given.append(render_mode)
        return gym.make("CartPole-v1", render_mode=render_mode)

    EnvSource(EnvConfig(env="spy"), make).batch(2, render).close()
    assert given[-2:] == modes


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (10, 2.262), (12, 2.201), (100, 1.984)])
def test_the_interval_is_students(count, t):
    low, high = Evaluation((0.0, 2.0) * (count // 2), (1,) * count).interval
    assert (low + high) / 2 == pytest.approx(1)
    assert high - 1 == pytest.approx(t / (count - 1) ** 0.5, rel=0.004)


def test_gif_and_window(maze_run, tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    path = tmp_path / "new folder" / "episode.gif"
    options = {"episodes": 1, "max_episode_steps": 8, "explore": True}
    result = tfagents_lite.evaluate(maze_run, gif=path, window=True, **options)
    assert result.lengths == (8,)
    assert (Image.open(path).size, Image.open(path).n_frames > 1) == ((420, 420), True)


def test_an_env_with_other_spaces_is_refused(maze_run):
    with pytest.raises(UsageError, match="other observations"):
        tfagents_lite.evaluate(maze_run, "CartPole-v1")


@pytest.mark.parametrize("explore", [False, True])
def test_a_lone_image_gives_the_same_answer_when_served_twice(maze_run, monkeypatch, explore):
    picture, answers = tfagents_lite.make_env(maze_run).reset(seed=0)[0], []
    for slow in (False, True):
        monkeypatch.setattr(loading, "onednn_without_avx512", lambda slow=slow: slow)
        policy = tfagents_lite.load_policy(maze_run, explore=explore)
        answers.append({"actions": [policy(picture) for _ in range(5)], **policy.outputs})
    assert_same(*answers, atol=1e-5)
    batch = loading.never_alone(lambda x: {"rows": tf.fill([len(x)], len(x))})
    assert batch(x=tf.zeros([1, 4, 4]))["rows"].numpy().tolist() == [2]
    assert batch(x=tf.zeros([1, 4]))["rows"].numpy().tolist() == [1]
