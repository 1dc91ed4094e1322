"""The ensemble's loss, the user's functions, and what keeps a search honest."""

import numpy as np
import pytest
from scipy.special import log_softmax

import tfagents_lite as tl
from tests.helpers import key, small
from tests.planning import tank
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.monitoring import trajectories
from tfagents_lite.planning.ensemble import Transitions
from tfagents_lite.planning.rehearsal import counterfactual

KNOWN = dict(dynamics_function=tank.moved, reward_function=tank.paid, cost_function=tank.spilt)


def planner(env=tank.Tank, **options):
    sizes = dict(horizon=2, candidates=6, rounds=1, ensemble_size=2, updates_per_step=1)
    return small("MPC", env, **sizes | options)


def transitions(count=6):
    """Flat observations are a level, the rain and the shift's two codes."""
    draw = np.random.default_rng(0)
    now, following = (
        np.c_[draw.normal(size=(count, 2)), np.eye(2)[draw.integers(2, size=count)]] for _ in "ab"
    )
    action, reward = draw.uniform(-1, 1, (count, 1)), draw.normal(size=count)
    costs, terminal = 3 * draw.integers(2, size=(count, 1)), draw.integers(2, size=count)
    return Transitions(
        *map(tf.constant, map(np.float32, (now, action, following, reward, costs, terminal)))
    )


def test_the_loss_is_that_of_a_numpy_version_and_outcomes_do_not_train_the_dynamics():
    ensemble, real = planner(cost_limit=1).ensemble, transitions()
    valid = np.arange(6) != 4
    batch = ensemble.batch(real, tf.constant(valid))
    network, linear, *outcome_models = ensemble.models[:4]
    with tf.GradientTape(persistent=True) as tape:
        loss = ensemble.loss(batch)
        outcomes = loss.total - loss.metrics["loss/observation"]
    made = ensemble._outputs(batch["now"], batch["action"], batch["now"], False)
    change, noise, _, reward, events = (x.numpy().reshape(6, -1)[valid] for x in made)
    now, _, following, paid, costs, terminal = (x.numpy().reshape(6, -1)[valid] for x in real)

    def standardized(x):
        return (x - x.mean(0)) / x.std(0)

    variance = np.exp(-6 + np.log1p(np.exp(noise[:, :2] + 6)))
    squared = np.square(change[:, :2] - standardized((following - now)[:, :2]))
    numbers = (np.sqrt(variance) * (squared / variance + np.log(variance))).sum(1)
    category = -(following[:, 2:] * log_softmax(change[:, 2:], 1)).sum(1)
    logistic = np.logaddexp(0, events) - events * np.c_[terminal, costs / 3]
    expected = {
        "loss/observation": (numbers + category).mean(),
        "loss/reward": np.square(reward - standardized(paid)).mean(),
        "loss/termination": logistic[:, 0].mean(),
        "loss/cost": logistic[:, 1].mean(),
    }
    assert {k: float(x) for k, x in loss.metrics.items()} == pytest.approx(expected, rel=1e-4)
    for model in (network, linear, *outcome_models):
        kernels = [x.value for x in model.trainable_weights]
        slopes = tape.gradient(outcomes, kernels, unconnected_gradients="zero")
        assert any(np.any(x) for x in slopes) == (model in outcome_models)


def test_a_plan_scores_its_discounted_rewards_less_its_costs_and_a_value_target_is_the_best_step():
    agent = planner(cost_limit=1, gamma=0.5, normalize_observations=False, **KNOWN)
    agent.planner.follow_limits(tf.constant([10.0]), 10**6)
    agent.planner.follow_limits(tf.constant([1.0]), 0)  # The served policy keeps to the average.
    for member in agent.ensemble._members:  # No step is terminal.
        member._events.layers[-1].bias.assign([-50.0, 0.0])

    def eight(flat):
        return 8 + 0 * flat[:, :1]

    plans = tf.constant([[[[1.0], [1.0]], [[1.0], [-1.0]]]])
    scores = agent.planner.scores(
        tf.constant([[1.25, 0, 1, 0]]),
        plans,
        agent.planner.stance(False)._replace(values=[eight] * 2),
    )
    assert scores.numpy()[0] == pytest.approx([1.75 + (2.25 - 10) / 2 + 2, 1.75 + 1.25 / 2 + 2])

    agent.rewards._extremes.assign([5.0, 0, 0, 0])  # A divisor of 1, and a wide range of targets.
    real = transitions(8)._replace(now=tf.constant([[1.0, 0, 1, 0]] * 8), action=tf.ones([8, 1]))
    batch = agent.planner.value_batch(real, tf.ones([8], bool), [eight] * 2, key())
    assert batch["target"].numpy()[0, :4] == pytest.approx([1.5 + 4] * 4)
    error = np.array([x(batch["now"][0])[:, 0] for x in agent.planner.values]) - batch["target"]
    assert float(agent.planner.value_loss(batch).total) == pytest.approx(np.mean(error**2))


def test_candidates_share_an_entry_unless_the_members_agree_on_its_response():
    influence = planner().planner.influence
    influence.agreement.assign(0 * influence.agreement + [0.9, 0.3, 0.3, 0.3])
    # For two members and two candidates: a known effect, a spurious one, and a rare but plain one.
    effects = np.float32([[0.1, 0.2, 1, 0], [0.1, -0.1, 1, 0]])
    shared = influence.shared(tf.constant(np.stack([5 + effects, 5 - effects], 1)), 2).numpy()
    assert shared[:, 0] == pytest.approx(np.float32([[5.1, 5, 6, 5]] * 2))


def test_a_rehearsal_keeps_the_logs_luck():
    flat = planner().ensemble.flat
    logged, theirs = tf.constant([[1, 7.0, 1, 0]] * 2000), tf.constant([[1, 0, 0.8, 0.2]] * 2000)
    assert (counterfactual(flat, logged, theirs, theirs, key()) == logged).numpy().all()
    ours = tf.constant([[3, 0, 0.2, 0.8]] * 2000)
    moved = counterfactual(flat, logged, ours, theirs, key()).numpy()
    assert moved.mean(0) == pytest.approx([3, 7, 0.25, 0.75], abs=0.03)


def test_the_support_loss_tells_logged_actions_from_random_ones(tmp_path):
    logs = tl.record(tank.hold_at_one, tmp_path / "logs.npz", tank.Tank, episodes=2)
    support, real = planner(None, dataset=logs).planner.support, transitions()
    batch = support.batch(real, tf.ones([6], bool), None, key())
    logits = [support.model(np.c_[real.now, action]).numpy() for action in batch["action"]]
    expected = (np.logaddexp(0, -logits[0]).mean() + np.logaddexp(0, logits[1]).mean()) / 2
    assert float(support.loss(batch).total) == pytest.approx(expected)
    support.model.layers[-1].set_weights([np.zeros((4, 1)), np.float32([-5])])
    highest = max(np.max(real.now[:, 0]), np.max(real.following[:, 0]))
    beyond = real._replace(following=tf.constant([[highest + 1, 0, 1, 0]] * 6, "float32"))
    assert support.penalty(tl.ops.take(beyond, None)).numpy() == pytest.approx(
        [0.25 * (2 + 0.9)] * 6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(env=None), "Give mpc an --env, or logs"),
        (dict(env="lite/Maze-v0"), "mpc takes vectors and categories, and no images"),
        (dict(cost_function=tank.spilt), "no effect without a --cost_limit"),
        (dict(reward_function=lambda o, a, n: 1.0), "--reward_function failed.*not .batch."),
        (dict(reward_function=lambda o, a: a), "--reward_function failed.*takes 2"),
        (dict(dynamics_function=lambda o, a: {"levl": a}), "has no entry 'levl'"),
        (dict(dynamics_function=lambda o, a: a), "must give a dict"),
        (dict(cost_function=tank.spilt, cost_limit={"a": 1, "b": 1}), "a dict with a, b"),
        (dict(estimate=True), "--estimate is for a run that learns from a --dataset"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(tl.UsageError, match=message):
        planner(**options).predict(tank.Tank().reset()[0])


def test_functions_are_named_in_a_run_and_need_trust_or_to_be_given_again(tmp_path):
    planner(reward_function=tank.paid).save(tmp_path / "named")
    assert tl.load(tmp_path / "named")._parts.functions == {"reward_function": tank.paid}
    planner(reward_function=lambda o, a, n: a).save(tmp_path / "unnamed")
    with pytest.raises(tl.UsageError, match="Pass it again as reward_function="):
        tl.load(tmp_path / "unnamed")
    tl.load(tmp_path / "unnamed", reward_function=tank.paid)
    config = tmp_path / "named" / "config.json"
    config.write_text(config.read_text().replace("tank:paid", "tank:spilt"))
    for opening in (tl.load, tl.export):
        with pytest.raises(tl.UsageError, match="--trust"):
            opening(config.parent)


@pytest.mark.slow
def test_each_member_trains_its_own_copy_of_the_users_network():
    def network():
        level = keras.Input((1,), name="level")
        return keras.Model(level, keras.layers.Dense(3)(level))

    agent = planner(network=network)
    torsos = [member._network.torso.custom for member in agent.ensemble._members]
    before = [torso.get_weights()[0] for torso in torsos]
    agent.fit(8, verbose=0)
    assert all((torso.get_weights()[0] != x).any() for torso, x in zip(torsos, before, strict=True))


@pytest.mark.parametrize("suffix", ["csv", "npz", "parquet"])
def test_recorded_costs_are_read_for_a_limit(suffix, tmp_path):
    logs = tl.record(lambda _: [0.5], tmp_path / f"logs.{suffix}", tank.Tank, episodes=2)
    job = planner(None, dataset=logs, cost_limit=1, action_space="Box(-1, 1, [1])")._trainer.job
    stream = job.dataset_parts()[0].stream
    spilling = stream.observation["observation_level"].ravel() > 2
    assert spilling.any() and (stream.observation["costs"][:, 0] == spilling).all()
    with pytest.raises(tl.UsageError, match="no column spills"):
        planner(tank.Tank, dataset=logs, cost_limit={"spills": 1})
    with pytest.raises(tl.UsageError, match="was read with 0 columns of costs"):
        planner(None, dataset=tl.datasets.load(logs, action_space="Box(-1, 1, [1])"), cost_limit=1)


def test_a_trajectory_is_drawn_with_both_curves():
    real, predicted = (
        {"x": np.outer(x, np.ones(20)), "flat": np.ones(2)} for x in ([0, 1], [1, 0])
    )
    picture = trajectories.draw(real, predicted)[40:]
    assert picture.shape[0] < 5 * trajectories.HEIGHT
    assert {(0, 0, 0), (213, 94, 0)} <= set(map(tuple, np.round(255 * picture).reshape(-1, 3)))


def test_functions_get_the_logs_own_codes_and_a_saved_model_imports_none(tmp_path):
    rows = dict(observation=np.arange(30) / 7, action=[10, 20, 50] * 10, reward=np.arange(30))
    dose = dict(reward_function=lambda observation, action, following: action)
    agent = planner(None, dataset=rows, **dose)
    ensemble = agent.ensemble
    step = ensemble.imagine(tf.zeros([2, 3, 1]), ensemble.for_each(tf.eye(3)))
    assert step.reward.numpy()[0].tolist() == [10, 20, 50]
    agent.model.save(tmp_path / "a.keras")
    with pytest.raises(tl.UsageError, match="custom_objects"):
        keras.saving.load_model(tmp_path / "a.keras")
    keras.saving.load_model(tmp_path / "a.keras", dose)


def test_a_run_keeps_to_its_source_of_steps_and_to_its_dynamics_function(tmp_path):
    planner(dynamics_function=tank.moved, dataset=None).save(tmp_path)
    with pytest.raises(tl.UsageError, match="learns from an env"):
        tl.load(tmp_path, dataset="logs.csv")
    with pytest.raises(tl.UsageError, match="correct that function"):
        planner(init_from=tmp_path)
