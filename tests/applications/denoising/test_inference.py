import numpy as np
import pytest
from PIL import Image

import tfagents_lite
from benchmarks.denoising import psnr
from tests.helpers import train
from tfagents_lite import UsageError
from tfagents_lite.applications.denoising import filters, photographs
from tfagents_lite.applications.denoising import inference as denoising
from tfagents_lite.core.lazy import tf


@pytest.mark.slow
def test_pixel_a3c_learns_to_denoise_files(tmp_path):
    sizes = dict(crop=16, channels=4, estimator_channels=8, estimator_updates=2)
    run = train("pixel_a3c", None, tmp_path / "run", total_steps=2000, eval_episodes=0, **sizes)
    clean = photographs.read(photographs.bundled(("camera.png",))[0]).grey()[100:200, 150:270]
    noisy = (clean + np.random.default_rng(0).normal(0, 25, clean.shape)).clip(0, 255).astype("u1")
    inputs, outputs = tmp_path / "in", tmp_path / "in" / "out"
    (inputs / "below").mkdir(parents=True)
    Image.fromarray(np.dstack([noisy] * 4)).save(inputs / "below" / "é a.png")
    Image.fromarray(noisy[:1, :2]).save(inputs / "tiny.jpg")
    (inputs / "broken.png").write_text("no picture")
    for _ in range(2):  # The second time, the results lie inside the input folder.
        with pytest.raises(UsageError, match="1 of 3 files could not be read"):
            tfagents_lite.denoise(run, inputs, outputs, action_maps=True)
    made = np.asarray(Image.open(outputs / "below" / "é a.png"))
    np.testing.assert_array_equal(made[..., 3], noisy, "alpha is left alone")
    assert psnr([made[..., 0] / 255], [clean]) > 26.3  # The best single blur gives 25.
    assert Image.open(outputs / "tiny.jpg").size == (2, 1)
    assert Image.open(outputs / "below" / "é a.png.actions-5.png").width > 120
    for source in (inputs, inputs / "tiny.jpg"):
        with pytest.raises(UsageError, match="would overwrite the input"):
            tfagents_lite.denoise(run, source, inputs)


def test_tiles_join_without_seams(monkeypatch):
    def box(image):
        blurred = filters.outcomes(image)[..., 8:]
        return {
            "image": blurred,
            "actions": tf.stack([tf.cast(9 * blurred[..., 0], "uint8")] * 5, 1),
        }

    plane = np.random.default_rng(0).integers(2**16, size=(21, 30), dtype=np.uint16)
    whole = denoising.denoise_plane(box, plane)
    monkeypatch.setattr(denoising, "TILE", 20)
    monkeypatch.setattr(denoising, "MARGIN", 2)
    for ours, expected in zip(denoising.denoise_plane(box, plane), whole, strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_an_action_map_is_upright_and_has_its_legend():
    drawn = np.asarray(denoising.action_map(np.uint8([[0, 8]]), "Step 1", orientation=6))
    np.testing.assert_array_equal(drawn[:2, 0], filters.COLOURS[[0, 8]])
    assert all((drawn[:, 1:] == colour).all(-1).any() for colour in filters.COLOURS)
