"""Pictures, and what a run says of its env."""

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import tfagents_lite as tl
from tests import toys
from tests.helpers import resolve, small
from tfagents_lite.core.describing import describe
from tfagents_lite.envs.reading import reading
from tfagents_lite.networks.inputs import code


class Camera(toys.Toy):
    observation_space = spaces.Dict(
        depth=spaces.Box(0, 65535, (96, 128), np.uint16),
        rgb=spaces.Box(0, 255, (96, 128, 3), np.uint8),
    )

    def observe(self):
        return self.observation_space.sample()


def test_a_depth_picture_is_scaled_and_the_run_says_so():
    source = resolve("ppo", Camera, max_episode_steps=1000)[1]
    depth = source.spaces.fields[0]
    coded = code(depth, depth.read(source.single().reset(seed=0)[0], {})).numpy()
    assert coded.shape == (1, 84, 84, 1) and coded.mean() == pytest.approx(0.5, abs=0.02)
    assert reading(source, lambda field: "plain").splitlines()[1:] == [
        "  observation_depth  uint16 [96, 128]: image, shrunk to 84x84, convolved, "
        "divided by 65535",
        "  observation_rgb    uint8 [96, 128, 3]: image, shrunk to 84x84, convolved, "
        "divided by 255",
        "  actions            Discrete [2]",
        "  mask               none",
        "  time limit         1,000 steps",
    ]


@pytest.mark.parametrize(
    ("key", "space", "kind", "scale"),
    [
        ("front_depth", spaces.Box(0.2, 10, (48, 64)), "image", 10),
        ("segmentation", spaces.Box(0, 20, (48, 64), np.int32), "image", 20),
        ("sensor", spaces.Box(0, 4095, (48, 64), np.uint16), "image", 4095),
        ("memory", spaces.Box(0, 255, (128,), np.uint8), "vector", 255),
        ("prices", spaces.Box(0, np.inf, (200, 40)), "vector", 1),
        ("window", spaces.Box(0, 1, (60, 40)), "vector", 1),
    ],
)
def test_what_is_a_picture(key, space, kind, scale):
    (field,) = describe(spaces.Dict({key: space}), spaces.Discrete(2), {}).fields
    assert (field.kind, field.scale) == (kind, scale)


def test_the_first_fit_opens_with_the_reading(capsys):
    agent = small("A2C", "tests.toys:PaysForMinusOne", normalize_observations=True)
    agent.fit(1), agent.fit(1)
    said = capsys.readouterr().out
    assert said.count("is read as") == 1
    assert "numbers, standardized" in said and "info['action_mask']" in said


@pytest.mark.parametrize("white", [np.float32(1), np.float64(255), np.uint16(65535), np.True_])
def test_any_rendering_gives_its_picture(white, tmp_path):
    class Drawn(toys.Toy):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
        render_mode = "rgb_array"

        def render(self):
            return np.eye(2, dtype=white.dtype) * white

    tl.evaluate(lambda _: 0, Drawn, episodes=1, gif=tmp_path / "function.gif")
    small("A2C", Drawn).evaluate(episodes=1, gif=tmp_path / "agent.gif")
    for path in tmp_path.iterdir():
        assert np.asarray(Image.open(path).convert("L"))[0, [0, -1]].tolist() == [255, 0]
