import io

import numpy as np
import pytest
from PIL import Image

from tfagents_lite.applications.denoising import photographs

PICTURE = np.random.default_rng(0).integers(30, 220, (16, 16, 3), np.uint8)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_ycbcr_tiff_keeps_its_colours(compression, tmp_path):
    Image.fromarray(PICTURE).convert("YCbCr").save(tmp_path / "a.tif", compression=compression)
    photograph = photographs.read(tmp_path / "a.tif")
    written = Image.open(io.BytesIO(photograph.encode(photograph.pixels))).convert("RGB")
    np.testing.assert_allclose(np.asarray(written, int), PICTURE, atol=4)


@pytest.mark.parametrize(
    ("pixels", "key"),
    [(PICTURE, (255, 0, 255)), (PICTURE[..., 0], 9), (PICTURE[..., 0].astype("u2"), 300)],
)
def test_a_colour_key_stays_on_the_same_pixels(pixels, key, tmp_path):
    pixels = pixels.copy()
    pixels[:4] = key
    Image.fromarray(pixels).save(tmp_path / "a.png", transparency=key)
    photograph = photographs.read(tmp_path / "a.png")
    written = Image.open(io.BytesIO(photograph.encode(photograph.pixels[::-1].copy())))
    assert written.info["transparency"] == key
    clear = (np.atleast_3d(written) == key).all(-1)
    assert clear[:4].all() and not clear[4:].any()


def test_every_file_in_a_folder_is_done_or_named(tmp_path, caplog):
    kinds = {"a.bmp": "BMP", "b.jfif": "JPEG", "c.webp": "WEBP", "d.gif": "GIF"}
    for name in kinds:
        Image.fromarray(PICTURE).save(tmp_path / name)
    found = photographs.listed(tmp_path, "input")
    assert len(found) == 3 and "WebP: d.gif." in caplog.text
    for path in found:
        written = Image.open(io.BytesIO(photographs.read(path).encode(PICTURE)))
        assert written.format == kinds[path.name]
        assert written.format == "JPEG" or (np.asarray(written) == PICTURE).all()
