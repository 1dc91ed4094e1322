"""Distributions from TensorFlow Probability, and our own formulas against them."""

import dataclasses
import types

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tl
from tests.helpers import assert_same, key, slow, small, state
from tests.set_envs import EitherSide, Obstacle
from tfagents_lite.core import factors
from tfagents_lite.core.actions import Actions
from tfagents_lite.core.errors import UsageError
from tfagents_lite.networks import Distribution, parameter_count, probability, squashed_normal
from tfagents_lite.serving import distributions

tfp = pytest.importorskip("tensorflow_probability")
tfd, UNIT = tfp.distributions, spaces.Box(-1, 1, (2,))
MIXED = spaces.Tuple([spaces.Discrete(3), UNIT, spaces.Discrete(2), spaces.MultiBinary(2)])


def numbers(*shape):
    return tf.constant(np.random.default_rng(0).normal(0, 0.7, shape), tf.float32)


@pytest.mark.parametrize("dependent", [False, True])
@pytest.mark.parametrize(
    "space", [spaces.Discrete(4), spaces.MultiBinary(3), UNIT, spaces.MultiDiscrete([2, 5]), MIXED]
)
def test_our_formulas_are_theirs(space, dependent):
    actions = Actions.of(space)
    several = len(parts := factors.factors(actions)) > 1
    actions = dataclasses.replace(actions, dependent=dependent and several)
    parameters = numbers(6, parameter_count(actions) + actions.box_width)
    ours, theirs = (
        Distribution(actions, parameters),
        distributions.from_parameters(actions, parameters),
    )
    action = ours.choose(key())
    value = [part.of(action) for part in factors.factors(actions)] if several else action
    np.testing.assert_allclose(ours.log_prob(action), theirs.log_prob(value), 1e-4, 1e-5)
    if len(parts) == 1:
        np.testing.assert_allclose(ours.entropy(), theirs.entropy(), 1e-5)


def test_the_squashed_and_the_clipped_gaussian_are_theirs():
    mean, log_deviation, noise = tf.unstack(numbers(3, 5, 2))
    normal = tfd.Normal(mean, tf.exp(log_deviation))
    action, log_prob = squashed_normal(mean, log_deviation, noise)
    theirs = tfd.TransformedDistribution(normal, tfp.bijectors.Tanh()).log_prob(action)
    np.testing.assert_allclose(log_prob, tf.reduce_sum(theirs, -1), atol=2e-3)
    ours = Distribution(Actions.of(UNIT), tf.concat([mean, log_deviation], -1))
    at_bounds = normal.log_cdf(-1.0)[:, 0] + normal.log_survival_function(1.0)[:, 1]
    np.testing.assert_allclose(ours.log_prob(tf.constant([-1.0, 1.0]), True), at_bounds, 1e-3)


def student(x):
    return tfd.StudentT(4.0, x[:, :1], tf.nn.softplus(x[:, 1:]))


def kumaraswamy(x):
    return tfd.Kumaraswamy(1 + tf.exp(x[:, 0]), 1 + tf.exp(x[:, 1]))


def family(chosen, space=None, **more):
    name, function = (chosen, None) if isinstance(chosen, str) else ("<own>", chosen)
    config = types.SimpleNamespace(distribution=name, distribution_size=None)
    return probability.family(
        config, function, Actions.of(space or spaces.Box(0, 8, (1,))), False, **more
    )


@pytest.mark.parametrize("chosen", ["beta", "mixture", student, kumaraswamy])
def test_a_density_integrates_to_one_over_the_whole_range_and_peaks_at_the_greedy_action(chosen):
    own = family(chosen)
    reach = 1 if own.is_bounded else 40
    grid, row = tf.linspace(-reach, reach, 8001), numbers(1, own.size)
    distribution = own(tf.repeat(row, len(grid), 0))
    density = np.exp(distribution.log_prob(tf.cast(grid, tf.float32)[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)
    assert np.exp(own(row).log_prob(own(row).choose(None))) > 0.9 * density.max()
    entropy = -np.trapezoid(density * np.log(density + 1e-30), grid)
    assert np.mean(distribution.entropy()) == pytest.approx(entropy, abs=0.05)


def two_modes(x):
    normal = tfd.Normal(0 * x[:, :1, None] + [-0.8, 0.8], 0.1)
    return tfd.Independent(
        tfd.MixtureSameFamily(tfd.Categorical(0 * normal.loc + [0, 1]), normal), 1
    )


@pytest.mark.parametrize(
    ("chosen", "space", "greedy"),
    [
        (lambda x: tfp.bijectors.Tanh()(tfd.Normal(x[:, :1] + 1, 2.0)), None, [np.tanh(1)]),
        (two_modes, None, [0.8]),
        (lambda x: tfd.Dirichlet(2 + x[:, :3]), spaces.Box(0, 1, (3,)), [-1 / 3] * 3),
        (lambda x: tfd.Gamma(3 + x[:, :1], 1.0), spaces.Box(0, np.inf, (1,)), [2]),
    ],
)
def test_the_greedy_action_of_a_users_distribution(chosen, space, greedy):
    own = family(chosen, space)
    np.testing.assert_allclose(own(tf.zeros([2, own.size])).choose(None), [greedy] * 2, 1e-5)


def test_an_estimated_entropy_has_the_gradient_of_the_true_one():
    own, row = family("mixture"), numbers(1, 13)
    grid = tf.cast(tf.linspace(-10, 10, 4001), tf.float32)[:, None]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(row)
        estimate = tf.reduce_mean(own(tf.repeat(row, 40_000, 0)).entropy())
        log_density = own(tf.repeat(row, len(grid), 0)).log_prob(grid)
        exact = -tf.reduce_sum(tf.exp(log_density) * log_density) * 0.005
    np.testing.assert_allclose(tape.gradient(estimate, row), tape.gradient(exact, row), atol=0.03)


@pytest.mark.parametrize(
    ("chosen", "space", "message"),
    [
        ("betta", None, "Did you mean"),
        ("beta", spaces.Discrete(2), "does not fit the actions"),
        ("beta", spaces.Box(-np.inf, np.inf, (1,)), "needs a Box with bounds"),
        (lambda x: x, None, "must return one of"),
        (lambda x: tfd.Bernoulli(x[:, :1], dtype=tf.float32), None, "must be reparameterized"),
    ],
)
def test_a_distribution_that_cannot_work_is_refused(chosen, space, message):
    with pytest.raises(UsageError, match=message):
        family(chosen, space, reparameterized=True)


@pytest.mark.parametrize(
    ("name", "options"), [("PPO", {"distribution": "beta"}), ("A2C", {}), ("SAC", {}), ("TD3", {})]
)
def test_an_agent_gives_its_policy_in_the_envs_units(name, options):
    agent, seen = small(name, "Pendulum-v1", **options), [1.0, 0.0, 0.5]
    draws = agent.policy_distribution(seen).sample(2_000, seed=(0, 1)).numpy()
    assert draws.shape == (2_000, 1, 1)
    assert np.median(draws) == pytest.approx(agent.predict(seen)[0], abs=0.2)
    assert np.ptp(draws) == 0 or draws.max() > 1.2  # The torque's bound is 2.


STUDENT = "tests.networks.test_probability:student"


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        slow("A2C", "mixture", ci=True),
        slow("PPO", "beta"),
        slow("SAC", "mixture"),
        slow("IQL", STUDENT),
    ],
)
def test_such_a_run_resumes_exactly_and_exports(name, chosen):
    # The contract compares with eager mode, and XLA's samplers draw other numbers from a seed.
    tl.testing.check_agent(getattr(tl.agents, name), Obstacle, distribution=chosen, compile="graph")


@pytest.mark.slow
def test_it_resumes_exactly_under_xla_too(tmp_path):
    agent = small("A2C", Obstacle, distribution="mixture", eager=False, num_envs=2)
    agent.fit(16, verbose=0)
    again = tl.load(agent.save(tmp_path), Obstacle)
    for each in (agent, again):
        each.fit(16, verbose=0)
    assert_same(state(again), state(agent))


@pytest.mark.parametrize(
    ("name", "chosen", "steps"),
    [slow("PPO", "beta", 8_000), slow("SAC", "beta", 1_500), slow("SAC", "mixture", 1_500)],
)
def test_it_learns_with_another_distribution(name, chosen, steps):
    given = {"learning_rate": 3e-3} if name == "PPO" else {}
    agent = getattr(tl.agents, name)(
        "tests.toys:BestAtFourTwo", distribution=chosen, gamma=0.1, **given
    )
    agent.fit(steps, verbose=0, eval_episodes=0)
    assert agent.predict([1.0]) == pytest.approx([4, 2], abs=0.3)


@pytest.mark.slow
def test_a_mixture_clones_logs_that_pass_on_either_side_where_a_gaussian_hits_the_wall(tmp_path):
    logs = tl.record(EitherSide(), tmp_path / "logs.npz", Obstacle, episodes=100)
    passed = {}
    for chosen in ("gaussian", "mixture"):
        agent = tl.agents.BC(dataset=logs, distribution=chosen)
        agent.fit(1_000, verbose=0)
        policy = tl.load_policy(agent.export(tmp_path / chosen, onnx=True))
        passed[chosen] = tl.evaluate(policy, Obstacle, episodes=1).mean_return
    assert passed == {"gaussian": 0, "mixture": 1}
