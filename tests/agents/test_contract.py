"""What every agent promises. A new agent needs a row in `ROWS`."""

import shutil

import pytest

import tfagents_lite
from tests.helpers import assert_same, logged, saved, state
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import offered
from tfagents_lite.ops.control import take
from tfagents_lite.runners.group import RunnerGroup
from tfagents_lite.serving.signatures import ServingPolicy, twin_name
from tfagents_lite.settings import registry
from tfagents_lite.testing import contract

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
    "impala": dict(recurrent=True, lstm_size=4, gae_lambda=0.9),
    "acer": dict(REPLAY, lstm_size=4, replay_ratio=2),
    "dqn": dict(SWITCHES, image_shift=1),
    "c51": dict(SWITCHES, priority="rank", exploration="boltzmann", atoms=5),
    "qrdqn": dict(
        OFF_POLICY, quantiles=4, target_period=1, target_rate=0.1, exploration_decay="exponential"
    ),
    "drqn": dict(SWITCHES, lstm_size=4, sequence_length=3, burn_in=2),
    "rainbow": dict(OFF_POLICY, atoms=5, layer_norm=True, target_period=3),
    "pqn": dict(batch_size=5, epsilon_repeat=0.5),
    "tqc": dict(
        OFF_POLICY,
        quantiles=4,
        dropped_quantiles=1,
        layer_norm=True,
        prioritized=True,
        recurrent=True,
        lstm_size=4,
        sequence_length=3,
        burn_in=1,
        n_step=2,
    ),
    "ddpg": dict(OFF_POLICY, prioritized=True),
    "td3": dict(OFF_POLICY, n_step=2, picture_features=3, image_shift=1),
    "sac": OFF_POLICY,
    "mpc": dict(OFF_POLICY, horizon=2, candidates=6, rounds=2, ensemble_size=2, updates_per_step=1),
    "bandit": dict(batch_size=8, replay_capacity=200),
    "vae": dict(OFF_POLICY, latent_size=3, decoder_size=4, updates_per_unroll=2),
    "pixel_a3c": dict(
        crop=8,
        channels=2,
        reward_map_size=3,
        average_reward=True,
        estimator_channels=2,
        estimator_updates=2,
    ),
}
OFFLINE = {
    "bc": dict(batch_size=8),
    "iql": dict(batch_size=8, n_step=2),
    "cql": dict(batch_size=8, dueling=True, target_period=3),
    "td3bc": dict(batch_size=8, layer_norm=True),
}


def options(name, env):
    module = registry.find(name)
    given = (
        SMALL
        | (ROWS | OFFLINE)[name]
        | {"env": env, "env_kwargs": {"box": "Discrete" not in module.action_kinds}}
    )
    return {
        field.name: given[field.name] for field in offered(module.Config) if field.name in given
    }


def test_every_agent_has_a_row():
    assert sorted(ROWS | OFFLINE) == registry.names()


def checked_with(name):
    """The row's switches, on the contract test's own env and sizes."""
    given = options(name, None)
    return {k: v for k, v in given.items() if k not in ("env", "env_kwargs", "actors")}


ONE_OF_EACH_FAMILY = ("dqn", "ppo", "sac", "iql", "vae")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x == "dqn" else pytest.mark.slow) for x in ROWS | OFFLINE]
)
@pytest.mark.cases_in_ci(*ONE_OF_EACH_FAMILY)
def test_the_whole_contract(name):
    tfagents_lite.testing.check_agent(registry.find(name), **checked_with(name))


@pytest.mark.slow
def test_unreal_keeps_the_whole_contract_with_policy_replay():
    given = checked_with("unreal") | dict(policy_replay=2, stored_state=True)
    tfagents_lite.testing.check_agent(registry.find("unreal"), **given)


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS | OFFLINE)
@pytest.mark.cases_in_ci(*(name for name in ROWS | OFFLINE if name not in ONE_OF_EACH_FAMILY))
def test_it_skips_joining_rows_and_resumes_exactly(name, tmp_path):
    """The light contract, in eager mode. The learning tests compile and export every agent."""
    make, given = contract.maker(registry.find(name), None, checked_with(name) | {"eager": True})
    contract.check_joining_rows(make)
    agent, logs = make(), {k: x for k, x in given.items() if k == "dataset"}
    while not agent.updates:
        agent.fit(1, verbose=0)
    loaded = tfagents_lite.load(agent.save(tmp_path), eager=True, **logs)
    for one in (agent, loaded):
        one.fit(2 if logs else 12, verbose=0)
    assert_same(state(loaded), state(agent))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unreal", "a3c", "acer", "drqn", "tqc", "vae", "pixel_a3c"])
@pytest.mark.cases_in_ci("unreal")
def test_a_run_traces_once_resumes_exactly_and_exports_its_live_policy(name, tmp_path, monkeypatch):
    """The contract again through a run folder, which differs only by the kind of agent."""
    given = options(name, "tests.toys:Everything")
    given |= dict(total_steps=150, checkpoint_every=70, log_every=30)
    given["compile"] = "graph"  # The tests above use XLA.
    given |= {} if name == "vae" else {"eval_episodes": 0}
    groups, traces, advance = [], [], RunnerGroup.run
    agent = registry.find(name)
    monkeypatch.setattr(
        RunnerGroup, "run", lambda self, *a: groups.append(self) or advance(self, *a)
    )
    monkeypatch.setattr(agent, "learn", lambda *a, real=agent.learn: traces.append(1) or real(*a))
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    for progress in tfagents_lite.training(name, logdir=whole, **given):
        if progress.steps >= 90 and not broken.exists():
            shutil.copytree(whole, broken)  # As a kill leaves it, with logs past the checkpoint.
    assert len(traces) == given.get("actors", 1)
    assert progress.updates > 0

    live = groups[-1]
    serve, (step, _) = ServingPolicy(live.algorithm), live.first.actor.current
    known = take(step.observation, slice(1)) | {"reward": tf.ones([1]), "seed": tf.constant([3, 4])}
    known["action"] = live.parts.spaces.actions.to_env(step.action[:1])
    known["image"] = tf.random.stateless_uniform([1, 7, 11, 1], [0, 0])
    known["state"] = tf.zeros([1, serve.state_size])
    model = tf.saved_model.load(str(whole / "export" / "1"))
    for signature, (function, specs) in serve.signatures().items():
        inputs = {key: known[key] for key in specs}
        exact = model.signatures.get(twin_name("float64", signature))
        outputs = (exact or model.signatures[signature])(**inputs)
        assert_same(outputs, function(**inputs), atol=1e-5)
        known["state"] = outputs.get("state")

    resumed = tfagents_lite.train(name, logdir=broken, progress=False, **given)
    steps = [row["step"] for row in logged(broken)]
    assert 0 < resumed.summary["resumed_from_step"] < 150 <= resumed.summary["steps"]
    assert steps == sorted(set(steps))
    if given.get("actors", 1) == 1:
        assert_same(saved(broken), saved(whole))
        assert steps == [row["step"] for row in logged(whole)]


@pytest.mark.slow
def test_sacs_stronger_critics_keep_the_contract():
    options = checked_with("sac") | dict(atoms=5, batch_norm=True, actor_delay=2)
    tfagents_lite.testing.check_agent(registry.find("sac"), **options)
