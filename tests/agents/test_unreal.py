"""UNREAL's auxiliary tasks, and what they log."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests.agents.test_details import PLAIN, fix, reached
from tests.helpers import build, gradients, key, resolve
from tests.toys import Toy
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.losses import auxiliary

MAZE = dict(PLAIN, unroll_length=5, warmup_steps=0, lstm_size=4, learning_rate=0)


@pytest.mark.parametrize("task", ["pixel_control", "value_replay", "reward_prediction"])
def test_each_unreal_task_switches_off(task):
    parts = build(
        "unreal",
        "lite/Maze-v0",
        unroll_length=5,
        warmup_steps=0,
        lstm_size=4,
        **PLAIN,
        **{task: False},
    )
    for _ in range(2):
        parts.agent.learn(parts.collect(), key())
    losses = {name.removeprefix("loss/") for name in parts.metrics() if name.startswith("loss/")}
    assert losses == {
        "total",
        "policy",
        "value",
        "pixel_control",
        "value_replay",
        "reward_prediction",
    } - {task}


def test_unreal_replays_terminal_rewards_and_says_when_pixel_control_is_off(caplog):
    parts = build(
        "unreal",
        "tests.toys:Counter",
        env_kwargs={"terminates": True},
        unroll_length=4,
        warmup_steps=0,
        learning_rate=0,
        **PLAIN,
    )
    fix(parts, "network/value", [0.0])
    for _ in range(4):
        parts.agent.learn(parts.collect(), key(_))
    # The returns are 5.23, 4.7 and 3. A window's end can cut them short, to no less than 1, 2, 3.
    assert (
        (1 + 4.7**2 + 9) / 3
        <= parts.metrics()["loss/value_replay"]
        <= (5.23**2 + 4.7**2 + 9) / 3 + 1e-4
    )
    assert "Pixel control needs images" in caplog.text


def test_unreal_pixel_targets_by_hand():
    parts = build("unreal", "lite/Maze-v0", unroll_length=3, lstm_size=4, **PLAIN)
    steps = parts.collect().steps
    frames = steps.observation["observation"].numpy()[:, 0, 2:82, 2:82] / 255
    change = np.abs(np.diff(frames, axis=0)).reshape(3, 20, 4, 20, 4, 3).mean((2, 4, 5))
    maps = np.broadcast_to(np.array([1, 0, 0, 0, 4], "f4"), (4, 1, 20, 20, 5))  # Q is 0, 0, 0, 4.
    target, expected = 4.0, np.zeros(3)
    for t in (2, 1, 0):
        target = change[t] + 0.9 * target
        expected[t] = np.sum((target - 4 * (steps.action[t + 1, 0].numpy() == 3)) ** 2)
    assert_allclose(parts.agent.pixel_error(tf.constant(maps), steps)[:, 0], expected, rtol=1e-4)


@pytest.mark.parametrize(("error", "slope"), [(0.2, 0.5), (20.0, 0.005), (0.0, 2.0)])
def test_relative_pixel_control_pulls_as_hard_however_little_changes(error, slope):
    relative = dict(pixel_control_relative=True, pixel_control_weight=0.1)
    agent = build("unreal", "lite/Maze-v0", **MAZE, **relative).agent
    others = dict.fromkeys(("loss/policy", "loss/value", "train/entropy"), 0.0)
    found = gradients(lambda x: agent.total(others | {"loss/pixel_control": x}, 0.0), error)
    assert found == pytest.approx([slope])


def test_a_users_own_pixel_control_weight_is_not_made_relative():
    assert resolve("unreal", "ALE/Pong-v5")[0].config.pixel_control_relative
    config = resolve("unreal", "ALE/Pong-v5", pixel_control_weight=0.01)[0].config
    assert not config.pixel_control_relative


@pytest.mark.parametrize("stored", [True, False])
def test_a_sequence_starts_with_the_value_it_was_acted_with_if_its_state_is_stored(stored):
    parts = build("unreal", "lite/Maze-v0", stored_state=stored, **MAZE)
    agent, acted = parts.agent, []
    for _ in range(4):
        unroll = parts.collect()
        agent.learn(unroll, key())
        acted += list(agent.forward(unroll.steps, unroll.states[0])[0].value[1:, 0].numpy())
    seen, forward = [], agent.forward
    agent.forward = lambda *given: seen.append(forward(*given)) or seen[-1]
    agent.loss(agent._batch(unroll, key(1)))
    replayed = seen[0][0].value[0, 1].numpy()
    assert (np.abs(np.array(acted) - replayed).min() < 1e-6) == stored


@pytest.mark.parametrize(("relu", "live"), [(True, 0.4), (False, 1.0)])
def test_the_share_of_live_q_maps_is_logged(relu, live):
    parts = build("unreal", "lite/Maze-v0", pixel_control_relu=relu, sum_over_time=True, **MAZE)
    kernel, bias = parts.agent.pixel_head.maps.weights
    kernel.assign(tf.zeros_like(kernel))
    bias.assign([1.0, -1.0, 2.0, -1.0, -1.0])
    for _ in range(2):
        parts.agent.learn(parts.collect(), key())
    assert parts.metrics()["pixel_control/live_units"] == pytest.approx(live)


@pytest.mark.parametrize(("logits", "accuracy"), [([0, 1, 0], 1), ([1, 0, 0], 0)])
def test_reward_predictions_accuracy_is_logged_beside_the_base_rate(logits, accuracy):
    parts = build("unreal", "tests.toys:Counter", activation="relu", **MAZE)  # It always pays.
    for layer, biases in (
        (parts.agent.reward_head.logits, logits),
        (parts.agent.network.torso.hidden[0], [1, -1, -1, -1]),
    ):
        layer.weights[0].assign(tf.zeros_like(layer.weights[0]))
        layer.weights[1].assign(np.float32(biases))
    for _ in range(3):
        parts.agent.learn(parts.collect(), key())
    logged = {k.removeprefix("reward_prediction/"): x for k, x in parts.metrics().items()}
    assert (logged["accuracy"], logged["base_rate"], logged["live_units"]) == (accuracy, 1, 0.25)


@pytest.mark.parametrize(
    ("rewards", "surprises"),
    [
        ([-0.1, -0.1, -0.10000001, 0.9, -2.1], [0, 0, 0, 1, -2]),
        ([0, 0, 0, 1, -1], [0, 0, 0, 1, -1]),
        ([1, 2, 3, 4, 4], [1, 2, 3, 4, 4]),  # None is usual.
    ],
)
def test_a_reward_is_measured_against_the_usual_one(rewards, surprises):
    rewards = tf.constant(rewards, tf.float32)
    assert_allclose(auxiliary.beyond(rewards, auxiliary.usual_reward(rewards)), surprises, 1e-6)


class Costly(Toy):
    """Every step costs, and only an episode's last also pays."""

    limit = 20

    def pay(self, action):
        return -1 + 0.5 * (self.t == 19)


@pytest.mark.parametrize(("relative", "low", "high"), [(True, 0.3, 0.7), (False, 0, 0)])
def test_a_rare_prize_is_half_of_what_is_predicted_despite_a_cost_of_living(relative, low, high):
    options = MAZE | dict(unroll_length=24, num_envs=32, reward_prediction_relative=relative)
    parts = build("unreal", Costly, value_replay=False, **options)
    kernel, bias = parts.agent.reward_head.logits.weights
    kernel.assign(tf.zeros_like(kernel))
    bias.assign([0.0, 1.0, 0.0])  # It always answers "positive".
    for _ in range(2):
        parts.agent.learn(parts.collect(), key())
    assert low <= parts.metrics()["reward_prediction/accuracy"] <= high


def replaying(**options):
    """UNREAL on an env that pays 1, 2 and 3 for any actions, with a fixed policy and value."""
    options |= dict(env_kwargs={"terminates": True}, unroll_length=4, warmup_steps=0)
    parts = build("unreal", "tests.toys:Counter", learning_rate=0, **PLAIN, **options)
    fix(parts, "network/value", [2.0])
    fix(parts, "network/policy", np.log([0.25, 0.75]))
    for i in range(4):
        parts.agent.learn(parts.collect(), key(i))
    return parts


def test_policy_replay_by_hand():
    options = dict(policy_replay=2, policy_replay_temperature=0.5, gae_lambda=0.0)
    agent = replaying(value_replay_weight=0.1, **options).agent
    batch = agent._replayed(key())
    steps = batch["replayed"].steps
    log_probs = np.log([0.25, 0.75])
    log_prob = log_probs[steps.action[1:, 0].numpy()]
    implied = 2 + 0.5 * (log_prob - np.exp(log_probs) @ log_probs)
    error = steps.reward[1:, 0].numpy() + 0.9 * 2 * ~steps.terminal[1:, 0].numpy() - implied
    expected = np.mean((0.1 * error**2 - log_prob * error)[~steps.last[:-1, 0].numpy()])
    assert float(agent.replay_loss(batch).total) == pytest.approx(expected, rel=1e-5)


def test_policy_replay_trains_no_value_through_its_target_or_its_advantage():
    parts = replaying(policy_replay=1)
    batch = parts.agent._replayed(key())

    def heads(name):
        return reached(parts, lambda: parts.agent.replay_loss(batch).metrics[name])

    assert heads("loss/policy_replay") == {"network/policy"}
    assert heads("loss/value_replay") == {"network/value"}


def test_policy_replay_takes_that_many_updates_after_an_unroll():
    parts = replaying(policy_replay=3)
    before = int(parts.agent.clock.updates)
    parts.agent.learn(parts.collect(), key())
    assert int(parts.agent.clock.updates) - before == 3


def test_without_value_replay_there_is_no_policy_replay():
    assert resolve("unreal", "ALE/Pong-v5")[0].config.policy_replay > 0
    assert resolve("unreal", "ALE/Pong-v5", value_replay=False)[0].config.policy_replay == 0
    with pytest.raises(UsageError, match="needs --value_replay"):
        resolve("unreal", "ALE/Pong-v5", value_replay=False, policy_replay=2)


def test_a_run_that_starts_from_one_on_colour_frames_keeps_them(tmp_path):
    options = dict(atari_frames="rgb", replay_capacity=400, torso="light", hidden_sizes=(4,))
    saved = tl.agents.UNREAL("ALE/Pong-v5", lstm_size=4, **options).save(tmp_path)
    assert resolve("unreal", "ALE/Pong-v5", init_from=str(saved))[0].config.atari_frames == "rgb"
