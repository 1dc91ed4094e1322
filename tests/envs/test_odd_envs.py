"""Odd but legal envs train and export, or are refused at the start. Those that lie are told so."""

import contextlib
import functools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tfagents_lite
from tests import toys
from tests.helpers import build, key, resolve, train
from tfagents_lite import TrainingError, UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.serving.signatures import ServingPolicy

DTYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
DTYPES += ["float16", "float32", "float64"]
SHAPES = [
    (),
    (1,),
    (3,),
    (1, 1),
    (2, 3),
    (4, 4),
    (3, 3, 1),
    (2, 5, 5),
    (36, 36),
    (2, 3, 3, 2),
    (1,) * 5,
]


def box(dtype, shape, bounds):
    low, high = bounds if dtype.startswith("float") else (0, 1 if dtype == "bool" else 9)
    return spaces.Box(low, high, shape, dtype)


BOUNDS = st.sampled_from([(-1, 1), (0, 1), (2, 2), (0.1, 0.3), (0, np.inf), (-np.inf, np.inf)])
STARTS = st.sampled_from([0, -1, 7, 2**40])
FLAT = st.one_of(
    st.builds(box, st.sampled_from(DTYPES), st.sampled_from(SHAPES), BOUNDS),
    st.builds(spaces.Discrete, st.integers(1, 4), start=STARTS),
    st.builds(spaces.Discrete, st.just(3), dtype=st.sampled_from([np.uint8, np.int32])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.builds(
        lambda sizes, start: spaces.MultiDiscrete(sizes, start=np.full(np.shape(sizes), start)),
        st.sampled_from([[1], [2, 3], [[2, 1], [4, 2]]]),
        STARTS,
    ),
)
KEYS = st.sampled_from(["a", "state", "reward", "seed", "x y", "é", "0"])
NESTED = st.recursive(
    FLAT,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(KEYS, inner, min_size=1, max_size=3).map(spaces.Dict)
    ),
    max_leaves=4,
)


class Odd(toys.Toy):
    limit = 3

    def __init__(self, observations, actions=toys.Toy.action_space, lie=None):
        self.observation_space, self.action_space, self._lie = observations, actions, lie or {}
        observations.seed(0)

    def observe(self):
        return (
            self._lie.get("observation", self.observation_space.sample())
            if self.t == 2
            else self.observation_space.sample()
        )

    def pay(self, action):
        return self._lie.get("reward", 1) if self.t == 1 else np.array([self.t])


@pytest.mark.slow
@given(NESTED, FLAT)
@settings(phases=[Phase.generate])
def test_any_spaces_learn_and_serve_what_the_policy_chose(observations, actions):
    agent = "dqn" if isinstance(actions, spaces.Discrete) else "a2c"
    replay = dict(warmup_steps=0, replay_capacity=20, batch_size=2) if agent == "dqn" else {}
    sizes = dict(num_envs=1, unroll_length=4, hidden_sizes=(2,), initializer="fan_in")
    scaling = dict(normalize_observations=True, center_images=True)
    env = functools.partial(Odd, observations, actions)
    parts = build(agent, env, preset="none", **sizes | scaling | replay)
    unroll = parts.collect()  # The env asserts that each action is in its space.
    parts.handed.update_around(unroll, lambda: parts.agent.learn(unroll, key()))
    assert parts.agent.clock.updates > 0
    assert all(np.isfinite(weight).all() for weight in parts.weights().values())
    seen, serve = (
        {k: x[1] for k, x in unroll.steps.observation.items()},
        ServingPolicy(parts.agent),
    )
    action = serve.concrete()(**seen)["action"].numpy()[0]
    assert actions.contains(np.asarray(action))
    np.testing.assert_allclose(
        np.float64(action), np.float64(serve(**seen)["action"][0]), atol=1e-3
    )


@pytest.mark.slow
def test_every_dtype_goes_through_xla_replay_checkpoints_and_the_export(tmp_path):
    parts = {
        dtype: spaces.Tuple(
            [box(dtype, shape, (0, 1)) for shape in ((), (3, 3, 1))][: 1 + (dtype == "bool")]
        )
        for dtype in DTYPES
    }
    env = functools.partial(Odd, spaces.Dict(parts), spaces.Discrete(2, start=3, dtype=np.uint8))
    options = dict(
        total_steps=40, warmup_steps=0, hidden_sizes=(2,), eval_episodes=1, compile="xla"
    )
    run = train("dqn", env, tmp_path, preset="none", **options)
    assert run.summary["updates"] > 0
    assert tfagents_lite.load_policy(run)(env().reset()[0]) in env().action_space


def nest(depth):
    return spaces.Tuple([nest(depth - 1)]) if depth else spaces.Discrete(2)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.OneOf([nest(0)]), nest(0), "observation is a OneOf"),
        (spaces.Text(3), nest(0), "holds no numbers"),
        (spaces.Dict(), nest(0), "holds no numbers"),
        (spaces.Dict(a=spaces.Box(0, 1, (0, 2))), nest(0), "observation_a comes to 0 numbers"),
        (spaces.Discrete(10**9), nest(0), "observation comes to 1,000,000,000 numbers"),
        (spaces.Dict({"a b": nest(0), "a_b": nest(0)}), nest(0), "both be observation_a_b"),
        (spaces.Dict({(1, 2): nest(0)}), nest(0), r"the key \(1, 2\)"),
        (nest(40), nest(0), "nests over 32"),
        (spaces.Tuple([nest(0)] * 1001), nest(0), "over 1,000 entries"),
        (nest(0), spaces.Tuple([spaces.Text(3)]), "No agent acts in Text"),
        (nest(0), spaces.Discrete(10**9), "The action comes to"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_cannot_be_served_is_refused_by_name(observations, actions, message):
    with pytest.raises(UsageError, match=message):
        resolve("ppo", functools.partial(Odd, observations, actions))


def play(observations, **lie):
    source = resolve("ppo", functools.partial(Odd, observations, lie=lie))[1]
    with contextlib.closing(source.batch(2)) as envs:
        envs.reset(0)
        return [envs.step(tf.zeros([2], tf.int64)) for _ in range(7)]


MASKED = spaces.Dict(action_mask=spaces.Box(1, 1, (2,), np.int8))


@pytest.mark.parametrize(
    ("space", "lie", "message"),
    [
        (nest(0), {"observation": 2}, "gave 2 in observation; its space says 0 to 1"),
        (box("uint8", (1,), None), {"observation": np.array([0.5])}, "holds 0.5; .* uint8"),
        (box("uint8", (1,), None), {"observation": [300]}, "holds 300"),
        (box("float64", (1,), (0, 1)), {"observation": [np.nan]}, "NaN or infinite observation"),
        (box("float32", (2,), (0, 1)), {"observation": 0.5}, r"shape \(\)"),
        (box("float32", (), (0, 1)), {"observation": None}, "observation is None"),
        (spaces.Dict(a=nest(0)), {"observation": {"b": 0}}, "observation_a is missing"),
        (MASKED, {"observation": {"action_mask": [0, 0]}}, "allows no action"),
        (nest(0), {"reward": None}, "the reward is None"),
        (nest(0), {"reward": np.ones(2)}, "must be one number"),
        (nest(0), {"reward": 1e300}, "NaN or infinite reward"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_an_env_that_breaks_its_spaces_is_told_at_that_step(space, lie, message):
    with pytest.raises(TrainingError, match=f"env 0, at step 2 of its episode 0.*{message}"):
        play(space, **lie)


def test_leaving_a_box_gets_one_notice_and_the_value_is_kept(caplog):
    steps = play(box("float32", (1,), (0, 1)), observation=np.float32([3]))
    assert steps[1].observation["observation"][0] == 3
    assert caplog.text.count("at step 2 of its episode 0, gave 3 in observation") == 1
    assert len(caplog.records) == 1
