"""The exploration bonus, the judgement that rewards are rare, and exports that sample."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tl
from tests.helpers import TINY, assert_same, gradients, resolve, slow, small, state, train
from tests.toys import Toy, take_small_offers
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import BONUS
from tfagents_lite.engine import curiosity, sparsity
from tfagents_lite.losses import novelty
from tfagents_lite.settings import registry


class Corridor(Toy):
    """Pays only at its far end. The second entry of the observation is noise. With `picture`,
    the observation is a bar as long as the way from the start."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, length=40, limit=10, unit=1.0, box=False, picture=False):
        if picture:
            self.observation_space = spaces.Box(0, 255, (36, 60, 1), np.uint8)
        self.action_space = spaces.Box(-1, 1) if box else self.action_space
        self.length, self.limit, self.unit = length, limit, unit

    def observe(self):
        self.place = self.place if self.t else 0
        if self.observation_space.dtype == np.uint8:
            return np.tile(np.uint8(255 * (np.arange(60) <= self.place))[:, None], (36, 1, 1))
        return np.float32([self.place, self.np_random.normal()])

    def pay(self, action):
        self.place = max(self.place + (1 if action > 0 else -1), 0)
        return self.unit * (self.place == self.length)

    def ended(self):
        return self.place == self.length


class Handshake(Toy):
    """Always looks the same, and pays for each change of action. A greedy policy earns nothing."""

    limit = 20

    def pay(self, action):
        paid, self.last = self.t > 0 and action != self.last, action
        return float(paid)


class RareHandshake(Handshake):
    """Pays in a fifth of its episodes, and only for a change of action. Each step has a price."""

    limit = 2

    def pay(self, action):
        return super().pay(action) * (self.np_random.random() < 0.2) - 0.01


CORRIDOR = f"{__name__}:Corridor"


@pytest.fixture
def brief_record(monkeypatch):
    monkeypatch.setattr(sparsity, "FEWEST_STEPS", 16)
    monkeypatch.setattr(sparsity, "FEWEST_ROWS", 8)


@given(st.lists(st.booleans(), min_size=6, max_size=6), st.integers(1, 5))
def test_a_step_is_compared_with_the_remembered_steps_of_its_episode(first, count):
    points, episodes = np.random.default_rng(count).normal(size=(6, 3)), np.cumsum(first)
    embeddings = tf.constant(points[None], tf.float32)
    squared, known = novelty.distances_to_earlier(embeddings, episodes[None], count)
    for i, t in enumerate(range(6 - count, 6)):
        earlier = [s for s in range(max(t - 6 + count, 0), t) if episodes[s] == episodes[t]]
        own = [sum((points[t] - points[s]) ** 2) if s in earlier else np.inf for s in range(6)]
        np.testing.assert_allclose(squared[0, i], own, atol=1e-4)
        assert known[0, i] == bool(earlier)


def test_the_count_of_visits_by_hand():
    quarter = np.log(4) * novelty.KERNEL_SCALE  # A step at this distance counts as a quarter.
    squared = np.float32([[np.inf] * 4, [0, 0, 0, np.inf], [quarter, 0, np.inf, 999]])
    np.testing.assert_allclose(novelty.count_novelty(squared), [0, 0, 2 / 3 - 1 / 2], atol=1e-6)


def test_the_contrastive_error_by_hand():
    # The logits are 0 and -3 for the first earlier step, and -1 and 0 for the second.
    places, rarity = tf.constant([[[0.0], [1.0]], [[0.0], [2.0]]]), tf.constant([[0.0, 0], [0, 1]])
    by_row, by_column = np.log1p(np.exp([-3, -1])), np.log1p(np.exp([-1, -3]))
    error = novelty.contrastive_error(places, rarity)
    np.testing.assert_allclose(error, (by_row + by_column) / 2, 1e-5)


def test_the_surprise_of_an_action_by_hand():
    surprise = novelty.action_surprise(tf.eye(2), tf.constant([6.0, 2.0]))
    np.testing.assert_allclose(surprise, np.log(3) * np.array([-0.25, 0.75]), 1e-4)


def test_a_pair_of_pictures_never_spans_two_episodes():
    agent = small("A2C", CORRIDOR, env_kwargs={"picture": True}, curiosity=0.1)
    window = tl.replay.Position(*tf.zeros([2, 50], tf.int64)).window(5)
    valid = tf.tile([[True], [True], [False], [True]], [1, 50])
    measure = agent._trainer.runners.first.actor.curiosity._novelty
    chosen, unbroken = measure._examples(window, valid, tl.ops.key(0))
    assert not any(chosen.row[0]) and set(chosen.row[1].numpy()) == {1, 2, 3, 4}
    np.testing.assert_array_equal(unbroken[0], chosen.row[1] <= 2)


def test_the_action_error_by_hand_and_no_gradient_reaches_the_action():
    choices, box = (small("A2C", env_kwargs={"box": x}).spaces.actions for x in (False, True))
    error = novelty.inverse_dynamics_error(
        choices, tf.math.log([[1.0, 3.0]]), tf.constant([1], tf.int64)
    )
    np.testing.assert_allclose(error, [-np.log(0.75)], 1e-6)
    guess, action = gradients(
        lambda *xs: novelty.inverse_dynamics_error(box, *xs), [[0.5]], [[0.25]]
    )
    assert (guess, action) == (0.5, 0)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_which_rewards_are_rare(unit):
    random, count = np.random.default_rng(0), 4_000
    once, often = (np.arange(count) % period == 7 for period in (count, 20))
    action, choice = random.normal(size=(count, 2)).clip(-1, 1), np.zeros((count, 0))
    effort, never = -0.1 * (action**2).sum(1), np.zeros(count, bool)

    def usual(reward, terminal=never, action=choice):
        found = sparsity.usual_reward(np.float32(unit * reward), terminal, action)
        return found if found is None else pytest.approx(found / unit, abs=1e-4)

    assert usual(1.0 * once, once) == usual(1.0 * never, often) == 0
    assert usual(once - 1.0, once) == -1
    assert usual(effort + 100 * once, once, action) == 0
    assert (
        usual(1.0 * often)
        is usual(never + 1.0)
        is usual(never + 1.0, often)
        is usual(effort)
        is None
    )
    assert usual(-effort, action=action) is usual(effort + action[:, 0], action=action) is None


def test_it_is_automatic_only_in_a_plain_run():
    def weight(agent="ppo", **options):
        return resolve(agent, "tests.toys:Offers", **options)[0].config.curiosity

    assert weight() is weight("dqn") is weight("unreal") is None
    assert weight(baseline=take_small_offers) == weight(cost_limit=0) == weight(preset="none") == 0
    assert weight(cost_limit=1, curiosity=0.1) == 0.1


@pytest.mark.parametrize("env", ["tests.toys:Counter", "MountainCar-v0"])
def test_dense_rewards_or_a_steady_penalty_leave_a_run_as_it_was(env, brief_record):
    agents = [small("A2C", env, curiosity=x) for x in (None, 0)]
    for agent in agents:
        agent.fit(32, verbose=0)
    automatic, without = map(state, agents)
    assert agents[0]._trainer.runners.curiosity.due is None
    assert_same({k: x for k, x in automatic.items() if "first_rewards" not in k}, without)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("a2c", {}),
        slow("dqn", dict(warmup_steps=8), ci=True),
        slow("dqn", dict(warmup_steps=8, eager=False, overlap=True)),
        slow(
            "unreal", dict(eager=False, env="lite/Acrobot-v1", warmup_steps=8, lstm_size=4), ci=True
        ),
        slow("ppo", {}),
        ("a2c", dict(env_kwargs={"box": True})),
        slow("a2c", dict(env_kwargs={"picture": True}, torso="light"), ci=True),
        slow("dqn", dict(env_kwargs={"picture": True}, torso="light", warmup_steps=8)),
        *(slow(name, {}) for name in ("impala", "pqn")),
        *(slow(name, dict(warmup_steps=8)) for name in ("acer", "rainbow", "drqn")),
    ],
)
def test_it_starts_by_itself_resumes_exactly_and_stays_out_of_returns(
    agent, options, brief_record, tmp_path
):
    given = dict(env=CORRIDOR, curiosity=None, total_steps=48, log_every=8) | options
    whole, cut = (small(registry.find(agent), **given) for _ in range(2))
    history = whole.fit(48, verbose=0).history
    for part in range(3):  # It is saved before the bonus starts, and after.
        if part:
            cut = tl.load(cut.save(tmp_path / str(part)), eager=cut.config.eager)
        cut.fit(16, verbose=0)
    assert_same(state(cut), state(whole))
    assert np.isnan(history["curiosity/bonus"][0])
    assert history["curiosity/bonus"][-1] > 0
    assert not np.nansum(history.get("episode/return", 0))
    assert not any("curiosity" in name for name in whole._trainer.runners.policy_variables)


@pytest.mark.slow
def test_noise_is_filtered_out_and_the_bonus_needs_no_scaling():
    def trained(unit):
        kwargs, sizes = {"length": 3, "unit": unit}, dict(num_envs=16, unroll_length=32)
        agent = small(
            "A2C", CORRIDOR, env_kwargs=kwargs, curiosity=0.1, normalize_returns=True, **sizes
        )
        agent.fit(1_000, verbose=0)
        return agent

    agent = trained(1.0)
    static = agent._trainer.runners.first.actor.curiosity._static.found()["observation"]
    assert np.isnan(static).ravel().tolist() == [True, False]
    ours, theirs = (
        {k: x for k, x in state(a).items() if "/network/" in k} for a in (agent, trained(1024.0))
    )
    assert_same(ours, theirs)


def test_a_given_weight_is_saved_before_any_step(tmp_path):
    agent = tl.load(small("DQN", curiosity=0.1).save(tmp_path))
    assert (
        BONUS in agent.replay.signals(tl.replay.Position(*tf.zeros([2, 1], tf.int64))).observation
    )


def test_the_verdict_outlasts_another_number_of_envs(brief_record, tmp_path):
    agent = small("A2C", CORRIDOR, env_kwargs={"length": 1}, curiosity=None)
    agent.fit(32, verbose=0)
    again = tl.load(agent.save(tmp_path), Corridor(), eager=True)  # Its reward is out of reach.
    again.fit(48, verbose=0)
    assert not again._trainer.runners.first.actor.curiosity


def test_the_bonus_is_added_at_its_weight():
    agent, no = small("A2C", curiosity=0.1, normalize_returns=True), tf.zeros([2, 1], tf.bool)
    agent.rewards.bonus_weight.assign(0.25)
    steps = tl.Step({BONUS: tf.constant([[9.0], [2.0]])}, tf.constant([[0.0], [1.0]]), no, no, no)
    assert agent.rewards.transitions(steps).reward == 1.5


@pytest.mark.slow
def test_an_export_samples_where_that_scores_higher(tmp_path):
    given = TINY | dict(total_steps=80, eval_episodes=10, learning_rate=0.0)
    run = train("a2c", f"{__name__}:Handshake", tmp_path / "run", **given).logdir
    assert json.loads((run / "summary.json").read_text())["eval_mean_return"] > 6
    results = [tl.evaluate(run, episodes=10, checkpoint=x) for x in ("auto", "auto", "best")]
    assert results[0].returns == results[1].returns == results[2].returns
    assert results[0].mean_return > 6
    assert tl.evaluate(run, episodes=2, checkpoint="latest").mean_return == 0
    model, seen = tf.saved_model.load(str(tl.export(run, onnx=True))), tf.ones([64, 1])
    actions = [
        model.signatures[x](observation=seen)["action"] for x in ("serving_default", "greedy")
    ]
    assert [len(np.unique(x)) for x in actions] == [2, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "samples"), [(4_000, True), (400, False)])
def test_a_rare_gain_from_sampling_is_settled_on_more_episodes(tmp_path, steps, samples):
    given = dict(total_steps=steps, learning_rate=0.0, curiosity=0, num_envs=2, unroll_length=20)
    run = train("a2c", f"{__name__}:RareHandshake", tmp_path / "run", eval_episodes=10, **given)
    assert (tl.evaluate(run.logdir, episodes=100).mean_return > 0) == samples


@pytest.mark.slow
@pytest.mark.parametrize("picture", [False, True])
def test_it_finds_a_reward_that_random_actions_never_do(picture):
    kwargs = {"length": 50, "limit": 70, "picture": picture}
    learner = tl.agents.PPO(CORRIDOR, env_kwargs=kwargs, eval_episodes=0)
    history = learner.fit(25_000, verbose=0).history
    assert not np.nanmax(history["episode/return"][:4])
    assert learner.evaluate(episodes=5).mean_return == 1


@pytest.mark.slow
def test_every_asynchronous_actor_gets_the_bonus(brief_record):
    agent = small("A3C", CORRIDOR, curiosity=None, actors=2, eager=False)
    agent.fit(4_000, verbose=0)
    sums = [actor.curiosity._sums.numpy() for actor in agent._trainer.runners.actors]
    assert len(sums) == 2 and all(steps > 0 and found > 0 for steps, found, _, _ in sums)


def test_the_boost_for_box_actions_does_not_return_once_rewards_have_been_found():
    agent = small("A2C", "Pendulum-v1", curiosity=None, total_steps=10**9)
    agent._trainer.runners.curiosity.start(usual_reward=0.0)
    bonus, no = agent._trainer.runners.first.actor.curiosity, tf.zeros([4, agent.num_envs], tf.bool)

    def weight(reward, kept):
        steps = tl.Step({}, tf.fill(no.shape, reward), no, no, no)
        bonus._bonus(tf.ones([*no.shape, 3]), steps, kept)
        return float(agent.rewards.bonus_weight)

    assert weight(0.0, kept=1.0) == pytest.approx(curiosity.USUAL_WEIGHT + curiosity.BOX_BOOST)
    for _ in range(10):
        weight(1.0, kept=1.0)
    assert weight(0.0, kept=0.0) == pytest.approx(curiosity.USUAL_WEIGHT, abs=0.01)


def test_novelty_with_box_actions_is_the_distance_from_the_decaying_mean():
    agent = small("A2C", "Pendulum-v1", curiosity=0.1)
    measure, first = agent._trainer.runners.first.actor.curiosity._novelty, tf.constant([[True]])
    measure.measure(tf.constant([[[6.0, 0, 0]]]), first, kept=0.5)
    distance, known = measure.measure(tf.constant([[[0.0, 0, 4.5]]]), first, kept=0.5)
    assert float(distance[0, 0]) == pytest.approx(2.5) and not known  # The mean is (2, 0, 3).
