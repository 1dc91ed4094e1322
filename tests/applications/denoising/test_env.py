import numpy as np
import pytest
import tifffile
from PIL import Image

from benchmarks.denoising import OPENCV
from tfagents_lite import UsageError
from tfagents_lite.applications.denoising import env as denoise
from tfagents_lite.applications.denoising import filters, photographs
from tfagents_lite.core.lazy import tf
from tfagents_lite.envs.compiled import Random
from tfagents_lite.ops import keys

RANDOM = np.random.default_rng(0)


def test_the_nine_actions_match_opencv_up_to_the_border():
    image = RANDOM.normal(0.5, 0.15, (13, 17)).astype(np.float32)
    ours = filters.outcomes(image[None, ..., None])
    for action, theirs in enumerate(OPENCV):
        np.testing.assert_allclose(ours[0, ..., action], theirs(image), atol=2e-5, err_msg=action)
    action = RANDOM.integers(9, size=(1, 13, 17))
    expected = np.take_along_axis(ours.numpy(), action[..., None], -1)
    np.testing.assert_array_equal(filters.choose(ours, action), expected)


@pytest.mark.parametrize(
    ("kind", "level", "mean", "deviation"),
    [
        ("gaussian", 25, 102, 25),
        ("poisson", 51, 102, 5 * (0.4 * 51) ** 0.5),
        ("salt_and_pepper", 0.2, 107.1, (0.8 * 102**2 + 0.1 * 255**2 - 107.1**2) ** 0.5),
    ],
)
def test_noise_has_its_moments_and_is_stored_as_in_a_file(kind, level, mean, deviation):
    clean = tf.constant(np.tile(np.uint8([102, 255]), (40_000, 1)))
    noisy = 255 * denoise.add_noise(clean, kind, level, Random(keys.key(0))).numpy()
    assert (noisy[:, 0].mean(), noisy[:, 0].std()) == pytest.approx((mean, deviation), rel=0.02)
    np.testing.assert_allclose(noisy, noisy.round().clip(0, 255), atol=1e-4)


def test_crops_come_from_the_folder_and_the_reward_is_the_fall_in_error(tmp_path, caplog):
    picture = np.arange(100, dtype=np.uint8).reshape(10, 10)
    Image.fromarray(picture).save(tmp_path / "a.PNG")
    Image.fromarray(picture[:5]).save(tmp_path / "small.png")
    (tmp_path / "broken.jpg").write_text("no picture")
    env = denoise.Denoise(str(tmp_path), crop=8)
    before, _ = env.reset(seed=0)
    assert "small.png is smaller" in caplog.text and "broken.jpg cannot be read" in caplog.text
    clean = (255 * before["clean"][..., 0]).round()
    assert {*np.abs(np.diff(clean, axis=0)).flat, *np.abs(np.diff(clean, axis=1)).flat} == {1, 10}
    steps = [env.step(np.full((8, 8), 8)) for _ in range(5)]
    errors = [np.mean((x["image"] - x["clean"]) ** 2) for x in (before, steps[0][0])]
    assert steps[0][1] == pytest.approx(255 * (errors[0] - errors[1]), rel=1e-4)
    assert [step[2] for step in steps] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, ".png") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
    + [(mode, ".jpg") for mode in ("L", "RGB", "CMYK")]
    + [(mode, ".tif") for mode in ("L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16")],
)
def test_a_file_is_written_back_in_its_own_form(mode, suffix, tmp_path):
    path, exif = tmp_path / f"in{suffix}", Image.Exif()
    exif[0x0112] = 6
    ramp = np.arange(24 * 32).reshape(24, 32) % 32 * 8
    made = (
        Image.fromarray(np.uint16(ramp * 250))
        if mode == "I;16"
        else Image.fromarray(np.uint8(ramp)).convert(mode)
    )
    made.save(path, exif=exif, **({"compression": "tiff_lzw"} if suffix == ".tif" else {}))
    photograph = photographs.read(path)
    (tmp_path / "out").write_bytes(photograph.encode(photograph.pixels))
    with Image.open(path) as before, Image.open(tmp_path / "out") as after:
        assert (after.format, after.mode) == (before.format, mode)
        turned_upright = (mode, suffix) == ("P", ".tif")  # By Pillow, on reading.
        assert after.getexif().get(0x0112) == (None if turned_upright else 6)
        pixels = [
            np.asarray(x.convert("RGB") if mode == "P" else x, float) for x in (before, after)
        ]
        assert after.size == before.size  # An older Pillow turns the size only once it has loaded.
    np.testing.assert_allclose(*pixels, atol=4 if suffix == ".jpg" else 0)
    assert photograph.colours == {"P": 3, "RGB": 3, "RGBA": 3, "CMYK": 4}.get(mode, 1)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bit_colour_keeps_every_bit(suffix, tmp_path):
    pixels, path = RANDOM.integers(2**16, size=(5, 6, 4), dtype=np.uint16), tmp_path / f"a{suffix}"
    if suffix == ".png":
        path.write_bytes(tf.io.encode_png(pixels).numpy())
    else:
        tifffile.imwrite(
            path, pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
        )
    path.write_bytes(photographs.read(path).encode(photographs.read(path).pixels))
    np.testing.assert_array_equal(photographs.read(path).pixels, pixels)
    assert photographs.read(path).colours == 3


def test_a_file_that_would_lose_something_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((2, 9, 9), np.uint8))
    tifffile.imwrite(tmp_path / "float.tif", np.zeros((9, 9), np.float32))
    for name, cause in (("pages", "several pages"), ("float", "float32")):
        with pytest.raises(UsageError, match=cause):
            photographs.read(tmp_path / f"{name}.tif")
