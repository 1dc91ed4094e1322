"""The presets for pictures, and what they do to a picture."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tl
from tests.helpers import assert_same, build, key, resolve, small, state
from tests.toys import Spot
from tfagents_lite.core.config import Config
from tfagents_lite.core.describing import describe
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.core.types import SHIFT
from tfagents_lite.distribute.replicas import Replicas
from tfagents_lite.networks.inputs import ObservationEncoder
from tfagents_lite.replay.shifts import with_shifts
from tfagents_lite.settings.presets import _are_pictures_of_a_scene

SPOT = "tests.toys:Spot"
REPLAYING = dict(total_steps=2500, warmup_steps=300)
BUDGETS = {
    "a2c": dict(total_steps=6000),
    "acer": dict(total_steps=3000, warmup_steps=300),
    "dqn": dict(REPLAYING, total_steps=6000),
    "drqn": dict(REPLAYING, total_steps=4000),
    "impala": dict(total_steps=8000),
    "ppo": dict(total_steps=4000),
    "pqn": dict(total_steps=12_000),
    "sac": dict(REPLAYING, total_steps=1200, env_kwargs={"box": True}),
    "unreal": dict(total_steps=16_000),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BUDGETS)
@pytest.mark.cases_in_ci("ppo", "dqn", "sac")
def test_the_preset_finds_a_dim_spot_on_a_busy_background(name):
    agent = getattr(tl.agents, name.upper())(SPOT, gamma=0.0, eval_episodes=0, **BUDGETS[name])
    agent.fit(verbose=0)
    assert agent.evaluate(episodes=20).mean_return > 4.7  # Of 5. Guessing gives 2.5.


@pytest.mark.parametrize("side", [36, 41, 84])
def test_the_light_torso_sees_every_corner(side):
    shape = {"shape": (side, side, 3)}
    (layers,) = build("a2c", "tests.toys:Shaped", env_kwargs=shape).agent.network.torso.convolutions
    pictures = np.zeros((4, side, side, 3), np.float32)
    pictures[range(4), [0, 0, -1, -1], [0, -1, 0, -1]] = 1
    assert layers.weights[0].shape == (6, 6, 3, 32)
    assert np.any(layers(pictures), (1, 2, 3)).all()


def test_a_users_own_model_gets_pictures_as_they_are_unless_they_ask():
    model = keras.Sequential([keras.layers.Flatten()])
    assert resolve("dqn", SPOT)[0].config.center_images
    assert not resolve("dqn", SPOT, network=model)[0].config.center_images
    assert resolve("dqn", SPOT, network=model, center_images=True)[0].config.center_images


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(flicker=0.5), [-0.4, 0, 0.4]),
        ({}, [0, -0.8, 0.8]),  # A picture may be black in earnest.
    ],
)
def test_a_frame_that_flicker_blanked_is_not_centred_nor_part_of_the_mean(options, expected):
    spaces = describe(gym.spaces.Box(0, 255, (36, 36, 1), np.uint8), gym.spaces.Discrete(2), {})
    inputs = ObservationEncoder(spaces, Config(center_images=True, **options), {})
    seen = {"observation": np.uint8([51, 0, 102]).repeat(36 * 36).reshape(3, 36, 36, 1)}
    inputs.update(seen, Replicas())
    assert_allclose(inputs(seen)["observation"][:, 0, 0, 0], expected, atol=1e-6)


def test_a_picture_is_shifted_after_its_background_is_taken_away():
    picture, grid = (gym.spaces.Box(0, 255, (side, side, 1), np.uint8) for side in (36, 5))
    spaces = describe(gym.spaces.Dict(a=picture, b=grid), gym.spaces.Discrete(2), {})
    inputs, random = ObservationEncoder(spaces, Config(center_images=True), {}), np.random
    seen = {f.name: random.default_rng(0).integers(256, size=(2, *f.shape)) for f in spaces.fields}
    seen = {name: np.uint8(x) for name, x in seen.items()}
    inputs.update(seen, Replicas())
    still, moved = inputs(seen), inputs(seen | {SHIFT: np.int32([[2, -1], [0, 0]])})
    wanted = np.pad(still["observation_a"][0], [(2, 0), (0, 1), (0, 0)], "edge")[:36, 1:]
    assert_allclose(moved["observation_a"], [wanted, still["observation_a"][1]])
    assert_allclose(moved["observation_b"], still["observation_b"])


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_a_share_of_the_sequences_is_shifted_and_each_as_one(share):
    no = tf.zeros([3, 2000], tf.bool)
    shifts = with_shifts(tl.Step({}, no, no, no, no), key(), 2, share).observation[SHIFT].numpy()
    assert (shifts == shifts[0]).all()
    assert set(shifts.ravel()) == ({-2, -1, 0, 1, 2} if share else {0})
    assert shifts[0].any(-1).mean() == pytest.approx(share * 24 / 25, abs=0.04)


def test_only_the_step_that_is_learned_from_is_shifted_and_less_often_at_the_end():
    seen = []

    class Watched(tl.agents.DQN):
        def loss(self, batch):
            assert not np.any(batch["next"].observation[SHIFT])
            seen.append(batch["step"].observation[SHIFT].numpy().any(-1).mean())
            return super().loss(batch)

    given = dict(torso="light", image_shift=3, batch_size=32, total_steps=48)
    small(Watched, SPOT, **given).fit(verbose=0)
    assert seen[0] > 0.8 and seen[-1] < 0.4


@pytest.mark.parametrize(
    ("space", "actions", "shifted"),
    [
        (gym.spaces.Box(0, 255, (40, 40, 3), np.uint8), 18, True),
        (gym.spaces.Box(0, 255, (40, 40, 3), np.uint8), 40, False),  # An action for each column.
        (gym.spaces.Box(0, 5, (40, 40, 1), np.uint8), 4, False),  # A code in each cell.
        (gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), 4, False),
    ],
)
def test_boards_and_maps_are_not_shifted_by_default(space, actions, shifted):
    assert _are_pictures_of_a_scene(describe(space, gym.spaces.Discrete(actions), {})) == shifted


@pytest.mark.parametrize("name", ["dqn", "rainbow", "sac", "tqc", "td3"])
def test_the_agents_with_a_replay_shift_a_cameras_pictures(name):
    kwargs = {"box": name in ("sac", "tqc", "td3")}
    assert resolve(name, SPOT, env_kwargs=kwargs)[0].config.image_shift == 3


SHARED = dict(env_kwargs={"box": True}, torso="light", picture_features=3, image_shift=1)


@pytest.mark.parametrize("name", ["SAC", "TD3"])
@pytest.mark.parametrize("critics_learn", [False, True])
def test_only_the_critics_train_the_shared_encoder(name, critics_learn):
    rates = dict(learning_rate=0.01 * critics_learn, actor_learning_rate=0.01)
    agent = small(name, SPOT, **SHARED, **rates)
    before = {k: np.array(x) for k, x in state(agent).items() if k.startswith("weights/")}
    agent.fit(32, verbose=0)
    after = state(agent)
    changed = {k.split("/")[1] for k, x in before.items() if np.any(x != after[k])}
    assert "actor" in changed and ("encoder" in changed) == critics_learn
    kernels = [k for k, x in before.items() if np.ndim(x) == 4]
    assert {k.split("/")[1] for k in kernels} == {"encoder"}


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, dict(recurrent=True, sequence_length=2, burn_in=1)])
def test_a_shared_encoder_resumes_exports_and_starts_another_run(tmp_path, more):
    agent = small("TQC", SPOT, eager=False, total_steps=80, **SHARED, **more)
    agent.fit(40, verbose=0)
    saved, picture = agent.save(tmp_path / "run"), Spot.background
    policy = tl.load_policy(agent.export(tmp_path / "export"))
    child = small("TQC", SPOT, env_kwargs={"box": True}, init_from=str(saved))
    assert_allclose(policy(picture), child.predict(picture), atol=1e-6)
    again = tl.load(saved)
    for each in (agent, again):
        each.fit(40, verbose=0)
    assert_same(state(agent), state(again))


@pytest.mark.parametrize("name", ["sac", "tqc", "td3"])
def test_no_gradient_reaches_the_shared_encoder_from_the_next_value(name):
    parts = build(name, SPOT, preset="none", hidden_sizes=(4,), **SHARED)
    agent, noise = parts.agent, tf.zeros([1, 1, 1])
    batch = dict(next=tl.ops.take(parts.collect().steps, slice(1)), noise=noise, next_noise=noise)
    with tf.GradientTape() as tape:
        value = agent.next_value(batch)
    weights = agent._shared_encoder.model.trainable_weights
    assert not any(map(np.any, tape.gradient(value, weights)))


def test_shifts_leave_qr_dqns_loss_on_atari_as_it_is():
    assert resolve("qrdqn", "PongNoFrameskip-v4")[0].config.kappa == 1


def test_another_agent_starts_from_the_torso_of_a_run(tmp_path):
    saved = small("TD3", SPOT, **SHARED).save(tmp_path)
    config = resolve("ddpg", SPOT, env_kwargs={"box": True}, init_from=str(saved))[0].config
    assert (config.hidden_sizes, config.picture_features) == ((4,), 3)
