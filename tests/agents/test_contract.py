"""What every agent promises. A new agent needs a row in `ROWS`."""

import shutil

import numpy as np
import pytest

import tfagents_lite
from tests.helpers import assert_same, build, key, logged, saved, train
from tfagents_lite import agents
from tfagents_lite.lazy import tf
from tfagents_lite.ops.control import allow_fusing, fuse, take, widen
from tfagents_lite.runtime.learner import Learner
from tfagents_lite.runtime.serving import Served

SMALL = dict(
    preset="none", num_envs=2, unroll_length=6, hidden_sizes=(8,), initializer="fan_in",
    normalize_observations=True, normalize_returns=True, anneal_learning_rate=True,
)  # fmt: skip
REPLAY = dict(replay_capacity=60, warmup_steps=0)
OFF_POLICY = dict(REPLAY, batch_size=8)
SWITCHES = dict(OFF_POLICY, double=True, dueling=True, n_step=3, prioritized=True, target_period=3)
ROWS = {
    "unreal": dict(REPLAY, lstm_size=4),
    "a2c": dict(normalize_advantages=True),
    "a3c": dict(actors=2, recurrent=True, lstm_size=4),
    "ppo": dict(
        recurrent=True,
        lstm_size=4,
        shared_torso=False,
        epochs=2,
        batch_size=6,
        kl_stop=1,
        value_clip=0.2,
    ),
    "acer": dict(REPLAY, lstm_size=4, replay_ratio=2),
    "dqn": SWITCHES,
    "c51": dict(SWITCHES, priority="rank", exploration="boltzmann", atoms=5),
    "qrdqn": dict(
        OFF_POLICY, quantiles=4, target_period=1, target_rate=0.1, exploration_decay="exponential"
    ),
    "drqn": dict(SWITCHES, lstm_size=4, sequence_length=3, burn_in=2),
    "ddpg": dict(OFF_POLICY, prioritized=True),
    "td3": dict(OFF_POLICY, n_step=2),
    "sac": OFF_POLICY,
}
every_agent = pytest.mark.parametrize("name", ROWS)


def options(name):
    return SMALL | ROWS[name] | {"env_kwargs": {"box": "Discrete" not in agents.find(name).ACTIONS}}


def test_every_agent_has_a_row():
    assert sorted(ROWS) == agents.names()


def learned(name, compiled=False, poisoned=False):
    parts = build(name, "tests.toys:Counter", **options(name))
    unroll = parts.collect()
    if poisoned:

        def poison(x):
            junk = 1e3 if x.dtype.is_floating else 1 - x
            return tf.where(widen(unroll.valid, x), x, junk)

        def arrivals(x):
            return tf.concat([x[:1], poison(x[1:])], 0)

        steps = unroll.steps._replace(
            reward=arrivals(unroll.steps.reward), action=arrivals(unroll.steps.action)
        )
        # The value in that row is the last observation's, which a time limit bootstraps from.
        outputs = {k: x if k == "value" else poison(x) for k, x in unroll.outputs.items()}
        unroll = unroll._replace(steps=steps, outputs=outputs)

    def learn(k):
        with allow_fusing(compiled):
            fuse(lambda: parts.agent.learn(unroll, k))

    before, learn = parts.weights(), tf.function(learn, autograph=False) if compiled else learn
    for seed in range(3):
        learn(key(seed))
    assert any((before[k] != weight).any() for k, weight in parts.weights().items())
    return parts.weights()


@every_agent
def test_learning_is_the_same_compiled_and_ignores_joining_rows(name):
    eager = learned(name)
    assert all(np.isfinite(weight).all() for weight in eager.values())
    assert_same(learned(name, compiled=True), eager, atol=2e-5)
    assert_same(learned(name, poisoned=True), eager, atol=1e-6)


@every_agent
def test_a_run_traces_once_resumes_exactly_and_exports_its_live_policy(name, tmp_path, monkeypatch):
    given = options(name) | dict(
        total_steps=150, checkpoint_every=70, log_every=30, eval_episodes=0
    )
    learners, traces, advance = [], [], Learner.advance
    agent = agents.find(name).Agent
    monkeypatch.setattr(
        Learner, "advance", lambda self, *a: learners.append(self) or advance(self, *a)
    )
    monkeypatch.setattr(agent, "learn", lambda *a, real=agent.learn: traces.append(1) or real(*a))
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    for progress in tfagents_lite.training(name, "tests.toys:Everything", logdir=whole, **given):
        if progress.steps >= 90 and not broken.exists():
            shutil.copytree(
                whole, broken
            )  # As a kill would leave it, with logs past the checkpoint.
    assert len(traces) == given.get("actors", 1)
    assert progress.updates > 0

    live = learners[-1]
    serve, state = Served(live.policy, live.context), live.loops[0].current
    inputs = take(state[0].observation, slice(1))
    model = tf.saved_model.load(str(whole / "export" / "1"))
    if serve.state_size:
        inputs |= {"reward": tf.ones([1]), "state": tf.zeros([1, serve.state_size])}
        inputs["state"] = serve(**inputs)["state"]
    assert_same(model.signatures["serving_default"](**inputs), serve(**inputs), atol=1e-5)
    inputs["seed"] = tf.constant([3, 4])
    assert_same(model.signatures["sample"](**inputs), serve(**inputs), atol=1e-5)

    resumed = train(name, "tests.toys:Everything", broken, **given)
    steps = [row["step"] for row in logged(broken)]
    assert 0 < resumed.summary["resumed_from_step"] < 150 <= resumed.summary["steps"]
    assert steps == sorted(set(steps))
    if given.get("actors", 1) == 1:
        assert_same(saved(broken), saved(whole))
        assert steps == [row["step"] for row in logged(whole)]
    assert np.isfinite(tfagents_lite.evaluate(resumed, episodes=4, explore=True).mean_return)
