"""Reads pictures as arrays, and writes arrays back in the same form."""

from __future__ import annotations

import io
import struct
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp")
KINDS = "PNG, JPEG, TIFF, BMP or WebP"
# scikit-image's photographs, less four that are kept for testing.
BUNDLED = (
    "brick.png", "clock_motion.png", "coffee.png", "grass.png", "gravel.png", "ihc.png", "moon.png",
    "motorcycle_left.png", "motorcycle_right.png", "page.png", "rocket.jpg", "text.png",
)  # fmt: skip
HELD_OUT = ("astronaut.png", "camera.png", "chelsea.png", "coins.png")
_ORIENTATION = ExifTags.Base.Orientation
_PNG_EXTRAS = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"pHYs", b"eXIf", b"tRNS")


class Photograph(NamedTuple):
    pixels: Array  # [H, W, C], uint8 or uint16, as stored: `orientation` is not applied.
    colours: int  # The channels after these are alpha.
    orientation: int  # As in EXIF.
    encode: Callable[[Array], bytes]  # Makes a file like this one from other pixels.

    def grey(self) -> Array:
        """Returns the picture in greyscale, as uint8 [H, W]."""
        weights = [0.299, 0.587, 0.114] if self.colours == 3 else [1 / self.colours] * self.colours
        scaled = np.array(weights, np.float32) * 255 / np.iinfo(self.pixels.dtype).max
        return (self.pixels[..., : self.colours] @ scaled).round().astype(np.uint8)


def bundled(names: tuple[str, ...]) -> list[Path]:
    package = Path(import_extra("skimage", "denoise", "Training without --images").__file__).parent
    return [package / "data" / name for name in names]


def listed(path: Path, flag: str) -> list[Path]:
    """Lists `path` if it is a file, or else the pictures in that folder and its subfolders."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UsageError(f"--{flag}={path}: there is no such file or folder.")
    visible = (
        p for p in path.rglob("*") if not any(x[0] == "." for x in p.relative_to(path).parts)
    )
    every = sorted(p for p in visible if p.is_file())
    found = [p for p in every if p.suffix.lower() in SUFFIXES]
    if not found:
        raise UsageError(f"--{flag}={path} holds no {KINDS} file.")
    if others := [str(p.relative_to(path)) for p in every if p.suffix.lower() not in SUFFIXES]:
        more = f" and {len(others) - 10:,} more" if len(others) > 10 else ""
        log.warning("Skipped, as not %s: %s%s.", KINDS, ", ".join(others[:10]), more)
    return found


def read(path: Path) -> Photograph:
    try:
        with path.open("rb") as file:
            start = file.read(26)
        if start[:2] in (b"II", b"MM") and (tiff := _read_tiff(path)):
            return tiff
        with Image.open(path, formats=("PNG", "JPEG", "TIFF", "BMP", "WEBP")) as image:
            if image.format in ("PNG", "WEBP") and image.is_animated:  # type: ignore[attr-defined]
                raise ValueError("it is an animation")
            if image.format == "PNG" and start[24] == 16:
                return _read_16_bit_png(path.read_bytes(), image)
            return _read_with_pillow(image)
    except UsageError:
        raise
    except Exception as error:  # Each decoder has errors of its own.
        raise UsageError(
            f"{path} cannot be read ({error}). Save it as one {KINDS} picture of 8 or 16 bits."
        ) from None


def _with_colour_key(new: Array, old: Array, key: Any) -> Array:
    """Keeps the same pixels transparent in a PNG that marks transparency by the colour `key`."""
    if key is None:
        return new
    was, now = ((x == key).all(-1, keepdims=True) for x in (old, new))
    return np.where(was, old, new ^ now.astype(new.dtype))


def _with_new_palette(new: Array, old: Image.Image) -> tuple[Image.Image, bytes]:
    """Fits a palette to the RGBA pixels `new`. Returns the picture, and each entry's alpha.

    Pillow's own quantizing of RGBA would change the alpha. So each level of alpha is quantized
    alone, to as many colours as it has in `old`, and the most opaque also gets the spare entries.
    """
    used: Any = old.getcolors(256)
    entries = Counter(colour[3] for _, colour in used)
    entries[max(entries)] += 256 - len(used)
    indices, palette, alphas = np.zeros(new.shape[:2], np.uint8), list[int](), b""
    for alpha, count in sorted(entries.items()):
        among = new[..., 3] == alpha
        part = Image.fromarray(new[among][None, :, :3]).quantize(count, Image.Quantize.MEDIANCUT)
        colours = (part.getpalette() or [])[: 3 * count]
        indices[among] = np.asarray(part)[0] + len(alphas)
        palette, alphas = palette + colours, alphas + bytes([alpha]) * (len(colours) // 3)
    made = Image.fromarray(indices)
    made.putpalette(palette)
    return made, alphas


def _read_with_pillow(image: Image.Image) -> Photograph:
    image.load()
    kept: dict[str, Any] = {
        k: image.info[k] for k in ("exif", "icc_profile", "dpi", "transparency") if k in image.info
    }
    kind, mode = "JPEG" if image.format == "MPO" else image.format, image.mode
    if kind == "JPEG":
        kept |= {"quality": 95, "subsampling": 0}
    if kind == "WEBP":
        kept |= {"lossless": True, "exact": True}
    key = kept.get("transparency") if mode in ("L", "RGB") else None
    plain = image.convert({"P": "RGBA", "1": "L"}[mode]) if mode in ("P", "1") else image
    pixels = np.atleast_3d(np.asarray(plain))
    if pixels.dtype != np.uint8:
        raise ValueError(f"its mode is {mode}")

    def encode(new: Array) -> bytes:
        new, options, buffer = _with_colour_key(new, pixels, key), dict(kept), io.BytesIO()
        if mode == "P":  # The old palette holds the noisy colours.
            made, alphas = _with_new_palette(new, plain)
            options["transparency"] = alphas if min(alphas) < 255 else None
        else:
            made = Image.frombytes(plain.mode, plain.size, new.tobytes())
        made.convert(mode, dither=Image.Dither.NONE).save(buffer, kind, **options)
        return buffer.getvalue()

    colours = pixels.shape[-1] - 1 if plain.mode.endswith("A") else pixels.shape[-1]
    return Photograph(pixels, colours, image.getexif().get(_ORIENTATION, 1), encode)


def _read_16_bit_png(data: bytes, image: Image.Image) -> Photograph:
    """Reads a 16-bit PNG with TensorFlow, because Pillow would cut its colour to 8 bits."""
    channels = {0: 1, 2: 3, 4: 2, 6: 4}[data[25]]  # By the header's colour type.
    pixels = tf.io.decode_png(data, dtype=tf.uint16).numpy()[..., :channels]
    orientation, key = image.getexif().get(_ORIENTATION, 1), image.info.get("transparency")
    extras, at = b"", 8
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind in _PNG_EXTRAS:
            extras += data[at : at + length + 12]
        at += length + 12

    def encode(new: Array) -> bytes:
        made = tf.io.encode_png(_with_colour_key(new, pixels, key)).numpy()
        return made[:33] + extras + made[33:]  # After the header.

    return Photograph(pixels, 3 if pixels.shape[-1] > 2 else 1, orientation, encode)


def _from_ycbcr(pixels: Array) -> Array:
    """Converts YCbCr to RGB, which tifffile does only for JPEG-compressed files."""
    if pixels.dtype != np.uint8 or pixels.shape[-1] != 3:
        raise ValueError("it is YCbCr of more than 8 bits or 3 channels")
    size = pixels.shape[1], pixels.shape[0]
    return np.asarray(Image.frombytes("YCbCr", size, pixels.tobytes()).convert("RGB"))


def _read_tiff(path: Path) -> Photograph | None:
    """Reads a TIFF with tifffile. Returns None for palette and 1-bit files, which suit Pillow."""
    tifffile = import_extra("tifffile", "denoise", "Reading TIFF")
    with tifffile.TiffFile(path) as file:
        page: Any = file.pages.first
        if sum(not other.aspage().is_reduced for other in file.pages) > 1:
            raise ValueError("it has several pages")
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE or page.bitspersample == 1:
            return None
        if page.dtype.kind != "u" or page.bitspersample not in (8, 16):
            raise ValueError(f"its samples are {page.dtype}")
        pixels = page.asarray()
        pixels = np.moveaxis(pixels, 0, -1) if page.axes[0] == "S" else np.atleast_3d(pixels)
        orientation = int(page.tags.valueof(_ORIENTATION, 1))
        decoded_to_rgb = page.photometric == tifffile.PHOTOMETRIC.YCBCR
        if decoded_to_rgb and "JPEG" not in tifffile.COMPRESSION(page.compression).name:
            pixels = _from_ycbcr(pixels)
        if "LAB" in tifffile.PHOTOMETRIC(page.photometric).name:
            raise ValueError("its colours are Lab")
        kept = {
            "photometric": "rgb" if decoded_to_rgb else page.photometric,
            "extrasamples": page.extrasamples or None,
            "iccprofile": page.iccprofile,
            "resolution": page.resolution,
            "resolutionunit": page.resolutionunit,
            "compression": None if page.compression == tifffile.COMPRESSION.NONE else "zlib",
            "extratags": [(int(_ORIENTATION), "H", 1, orientation, False)],
        }

    def encode(new: Array) -> bytes:
        buffer, several = io.BytesIO(), new.shape[-1] > 1
        layout = "contig" if several else None
        tifffile.imwrite(
            buffer, new if several else new[..., 0], planarconfig=layout, metadata=None, **kept
        )
        return buffer.getvalue()

    return Photograph(pixels, pixels.shape[-1] - len(page.extrasamples), orientation, encode)
