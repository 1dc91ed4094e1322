import contextlib
import sys

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.helpers import build, key, resolve, stepped
from tfagents_lite import TrainingError, UsageError
from tfagents_lite.core.describing import describe
from tfagents_lite.core.lazy import tf
from tfagents_lite.envs import wrappers


@contextlib.contextmanager
def batch(env, size=1, agent="ppo", **options):
    with contextlib.closing(resolve(agent, env, **options)[1].batch(size)) as envs:
        yield envs


def play(envs, actions):
    return [envs.step(tf.constant(action, tf.int64)) for action in actions]


@pytest.mark.parametrize("terminates", [False, True])
def test_the_last_observation_stays_and_only_termination_stops_bootstrapping(terminates):
    parts = build(
        "a2c",
        "tests.toys:Counter",
        env_kwargs={"terminates": terminates},
        num_envs=1,
        preset="none",
        gamma=0.9,
    )
    unroll = parts.collect()
    moves = parts.agent.rewards.transitions(unroll.steps)
    assert unroll.steps.observation["observation"].numpy().ravel().tolist() == [0, 1, 2, 3, 0, 1]
    assert unroll.valid.numpy().ravel().tolist() == [True, True, True, False, True]
    assert moves.reward.numpy().ravel().tolist() == [1, 2, 3, 0, 1]
    assert moves.discount[2, 0].numpy() == pytest.approx(0 if terminates else 0.9)


def test_numbers_in_info_are_averaged():
    with batch("tests.toys:Counter") as envs:
        envs.reset(0)
        play(envs, [[0]] * 3)
        assert envs.drain_info() == {"depth": 1.5, "nested/flag": 1}
        assert envs.drain_info() == {}


def test_workers_step_and_resume_as_one_process_does():
    actions = np.random.default_rng(0).integers(2, size=(40, 3))
    with batch("CartPole-v1", 3) as here, batch("CartPole-v1", 3, env_workers=2) as there:
        here.reset(5), there.reset(5)
        now = play(here, actions)[-1]
        assert there.rejoin(now, here.get_state())
        for ours, theirs in zip(play(here, actions), play(there, actions), strict=True):
            tf.nest.map_structure(np.testing.assert_array_equal, ours, theirs)


class Echo(gym.Env):
    """Shows its last action in observations of several kinds."""

    action_space = gym.spaces.Box(0, 2, (2, 2))
    observation_space = gym.spaces.Dict(
        exact=gym.spaces.Box(0, 1, (2, 2), np.float64),
        picture=gym.spaces.Box(0, 255, (40, 40, 3), np.uint8),
        side=gym.spaces.Discrete(2),
    )

    def _seen(self, action):
        picture = self.np_random.integers(256, size=(40, 40, 3), dtype=np.uint8)
        return {"exact": np.float64(action) / 3, "picture": picture, "side": int(action.sum() > 4)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._seen(np.zeros((2, 2))), {}

    def step(self, action):
        return self._seen(action), float(action.sum()), action[0, 0] > 1.5, action[1, 1] > 1.5, {}


def test_workers_give_every_kind_of_array_unchanged_even_after_an_interrupt(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    name, draws = f"{__name__}:Echo", np.random.default_rng(0).uniform(0, 2, (20, 3, 2, 2))
    # The float64 actions do not fit the shared memory, and must not be rounded to fit.
    actions = [x if i % 4 == 3 else x.astype("float32") for i, x in enumerate(draws)]
    with batch(name, 3) as here, batch(name, 3, env_workers=2) as there:
        here.reset(5), there.reset(5), here.envs.step(actions[0])
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(there.envs._children[1], "receive", interrupt)
            there.envs.step(actions[0])
        here.abandon(), there.abandon()
        ours, theirs = ([envs.envs.step(x) for x in actions] for envs in (here, there))
    assert any(x.terminal.any() for x in ours) and any((x.last & ~x.terminal).any() for x in ours)
    for expected, found in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_the_lander_flies_the_same_and_has_exhaust_only_while_it_is_watched():
    pytest.importorskip("Box2D")
    source, flights, particles = resolve("ppo", "LunarLander-v3")[1], [], []
    for render, watched in ((False, False), (True, False), (True, True)):
        with contextlib.closing(source.single(render)) as env:
            env.reset(seed=0)
            flights.append([])
            for _ in range(20):
                assert not watched or env.render().any()
                flights[-1].append(env.step(2)[:2])
            particles.append(len(env.unwrapped.particles))
    np.testing.assert_equal(flights[1:], flights[:1] * 2)
    assert particles[0] == 0 and particles[1] <= 1 < particles[2]


def test_a_workers_exception_arrives_with_its_traceback():
    with batch("tests.toys:Faulty", env_kwargs={"fault": "raise"}, env_workers=1) as envs:
        envs.reset(0)
        with pytest.raises(TrainingError, match="env 0, at step 50") as caught:
            play(envs, [[0]] * 50)
    assert "in pay" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("Pendulum-v0", {}, "Use Pendulum-v1"),
        ("LunarLander-v2", {}, "Use LunarLander-v3"),
        ("PongDeterministic-v4", {}, "Use PongNoFrameskip-v4"),
        ("BreakoutDeterministic-v4", {}, "Use BreakoutNoFrameskip-v4"),
        ("HalfCheetah-v3", {}, "Use HalfCheetah-v5"),
        ("pettingzoo.mpe.simple_spread_v3:parallel_env", {}, "cannot be imported"),
        ("ALE/Pong-v5", {"env_kwargs": {"frameskip": [2, 5]}}, "must be a whole number"),
        ("no_such_module:Env-v0", {}, "no module 'no_such_module'"),
        ("tests.toys:OldReset", {}, "old Gym API"),
        ("CartPole-v1", {"env_kwargs": {"size": 3}}, "Check --env_kwargs"),
        ("ALE/Pong-v5", {"env_kwargs": {"moed": 3}}, "but not moed"),
        ("ALE/Pong-v5", {"env_kwargs": {"mode": 33}}, r"has the modes \[0, 1\]"),
        ("CartPole-v1", {"wrappers": "Flickr"}, "Did you mean Flicker"),
        ("CartPole-v1", {"wrappers": "Keep(9)"}, "does not fit"),
        ("CartPole-v1", {"wrappers": "Keep(__import__('os'))"}, "cannot read"),
    ],
)
def test_a_bad_env_gets_one_line_with_the_fix(env, options, message):
    with pytest.raises(UsageError, match=message) as caught:
        resolve("ppo", env, **options)
    assert "\n" not in str(caught.value)


def test_an_old_atari_id_that_ale_still_has_works():
    assert resolve("dqn", "Frostbite-v0")[1].spaces.frame_stack == 4


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom.gymnasium_wrapper", None)
    with pytest.raises(UsageError, match=r"doom extra.*\[doom\]"):
        resolve("unreal", "VizdoomNothing-v1")


def test_a_module_in_the_current_folder_is_found(tmp_path, monkeypatch):
    code = "import gymnasium\ngymnasium.register('Local-v0', 'tests.toys:Counter')\n"
    (tmp_path / "my_local_env.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [p for p in sys.path if p])
    assert resolve("ppo", "my_local_env:Local-v0")[1].name == "Local-v0"


literals = (
    st.integers() | st.text(max_size=6) | st.tuples(st.booleans(), st.text(",():'", max_size=3))
)


@given(st.lists(st.tuples(st.sampled_from(["A", "pkg.mod:B"]), literals, literals), max_size=3))
def test_wrapper_lists_parse_back(calls):
    text = " , ".join(f"{name}({a!r}, key={b!r})" for name, a, b in calls)
    assert wrappers.parse(text) == [(name, (a,), {"key": b}) for name, a, b in calls]


def test_wrappers_apply_in_order():
    source = resolve(
        "ppo", "CartPole-v1", wrappers="Keep(0,2),FrameStackObservation(stack_size=3)"
    )[1]
    assert source.spaces.fields[0].shape == (3, 2)
    assert source.wrappers == ["Keep", "FrameStackObservation"]


@pytest.mark.parametrize(("shape", "dtype"), [((168, 252, 3), "uint8"), ((2, 168, 252), "float32")])
def test_large_images_are_averaged_down(shape, dtype):
    env = wrappers.Resize(toys.Shaped(shape, dtype))
    image = env.env.observation_space.sample()
    blocks = (84, 2, 84, 3, 3) if shape[-1] == 3 else (2, 84, 2, 84, 3)
    expected = image.reshape(blocks).mean((1, 3) if shape[-1] == 3 else (2, 4))
    assert env.observation(image) in env.observation_space
    np.testing.assert_allclose(env.observation(image), expected, atol=1.01)


def test_flicker_blanks_its_share_of_observations():
    env = wrappers.Flicker(toys.Endless(), 0.3)
    env.reset(seed=0)
    assert np.mean([env.step(0)[0] for _ in range(2000)]) == pytest.approx(0.7, abs=0.03)


def test_nested_names_and_left_out_text(caplog):
    source = resolve("ppo", "tests.toys:Everything")[1]
    source.announce()
    assert {f.name.removeprefix("observation_"): f.kind for f in source.spaces.fields} == {
        "far": "vector", "grid": "grid", "image": "image", "action_mask": "mask",
        "pair_dice": "category", "pair_inner_0": "category", "pair_inner_1": "vector",
    }  # fmt: skip
    assert [record.message for record in caplog.records] == [
        "Text in the observation is left out: mission."
    ]


@given(st.floats(-1e6, 1e6), st.sampled_from([np.float32, np.float64, np.int32]))
def test_box_actions_are_always_in_bounds(number, dtype):
    low, high = np.array([0.1, -3]).astype(dtype), np.array([5.3, 7.7]).astype(dtype)
    space = gym.spaces.Box(low, high, dtype=dtype)
    action = describe(gym.spaces.Discrete(2), space, {}).actions.to_env(tf.fill([1, 2], number))
    assert action.numpy()[0] in space
    assert action.dtype == dtype


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ("MiniGrid-DoorKey-5x5-v0", "grid"),
        ("LunarLander-v3", "vector"),
        ("Hopper-v5", "vector"),
        ("VizdoomBasic-v1", "image"),
        ("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3", "vector"),
    ],
)
def test_the_extras_envs_give_a_finite_update(env, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # ViZDoom writes its settings to the current folder.
    parts = build("unreal", env, num_envs=1, unroll_length=5, warmup_steps=0, lstm_size=8)
    unroll = parts.collect()
    parts.agent.learn(unroll, key())
    parts.agent.learn(unroll, key())
    assert (parts.agent.spaces.kind, parts.agent.clock.updates.numpy()) == (kind, 1)
    assert all(np.isfinite(weight).all() for weight in parts.weights().values())


def test_an_env_that_refuses_to_be_drawn_is_still_evaluated():
    def make(render_mode=None):
        assert render_mode in (None, "human")
        return toys.Counter()

    with contextlib.closing(resolve("ppo", make)[1].batch(1, render=True)) as envs:
        assert envs.reset(0).first[0]
        assert envs.render() is None


def test_names_that_tensorflow_cannot_tell_apart_are_refused():
    box = gym.spaces.Box(0, 1)
    with pytest.raises(UsageError, match="Rename one"):
        describe(gym.spaces.Dict(Pos=box, pos=box), box, {})


def test_a_last_step_that_allows_no_action_is_valued_as_if_it_allowed_all():
    spaces = describe(gym.spaces.Discrete(2), gym.spaces.Discrete(2), {"action_mask": [1, 0]})
    assert spaces.mask({"action_mask": [[0, 1], [0, 0]]}).numpy().tolist() == [[0, 1], [1, 1]]


def test_minatar_is_found_by_its_id_and_read_as_a_grid():
    job, _ = resolve("pqn", "MinAtar/Breakout-v0")
    assert (job.spaces.kind, job.spaces.fields[0].shape) == ("grid", (10, 10, 4))


def test_doom_shows_health_unless_the_users_own_parts_expect_a_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = "VizdoomHealthGathering-v1"
    assert resolve("ppo", env, wrappers="Flicker(0.1)")[0].spaces.fields[0].name == "observation"
    steps = stepped(env, [0] * 8, env_kwargs={"episode_timeout": 32})
    health = [step.observation["observation_health"].item() for step in steps]
    assert health[0] >= health[-1] == health[-2] > 50 and steps[-1].last and not steps[-1].terminal
    assert steps[-1].observation["observation_screen"].any()
