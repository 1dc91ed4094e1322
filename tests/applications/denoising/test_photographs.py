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


@pytest.mark.parametrize("transparency", [None, 3, bytes(range(0, 250, 10)), bytes(range(256))])
def test_a_palette_keeps_its_alpha_and_takes_the_new_colours(transparency, tmp_path):
    made = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16))
    made.putpalette(PICTURE.tobytes())
    made.save(tmp_path / "a.png", transparency=transparency)
    photograph = photographs.read(tmp_path / "a.png")
    assert photograph.pixels[..., 3].min() == (255 if transparency is None else 0)
    for pixels in (photograph.pixels, photograph.pixels ^ np.uint8([255, 1, 64, 0])):
        written = Image.open(io.BytesIO(photograph.encode(pixels)))
        assert (written.mode, written.has_transparency_data) == ("P", transparency is not None)
        np.testing.assert_array_equal(written.convert("RGBA"), pixels)


def test_a_palette_with_too_many_new_colours_uses_its_spare_entries(tmp_path):
    made = Image.fromarray(np.uint8(np.arange(32 * 32).reshape(32, 32) >= 64))
    made.putpalette([0, 0, 0, 9, 9, 9])
    made.save(tmp_path / "a.png", transparency=0)
    photograph = photographs.read(tmp_path / "a.png")
    pixels = photograph.pixels.copy()
    pixels[..., 0], pixels[..., 1] = 4 * np.indices((32, 32))
    written = np.asarray(Image.open(io.BytesIO(photograph.encode(pixels))).convert("RGBA"), int)
    np.testing.assert_array_equal(written[..., 3], pixels[..., 3])
    np.testing.assert_allclose(written[2:], pixels[2:], atol=8)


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
