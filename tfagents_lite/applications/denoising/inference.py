"""Denoises files with a trained pixel-wise A3C."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageOps
from tqdm import tqdm

from tfagents_lite.applications.denoising import filters, photographs
from tfagents_lite.applications.denoising.env import STEPS
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.types import Array, Location
from tfagents_lite.saving import files
from tfagents_lite.saving.folder import run_folder
from tfagents_lite.serving import loading

TILE, MARGIN = 448, 32  # In pixels: a tile's side, and the context around it.
_LEGEND_WIDTH, _LEGEND_ROW = 170, 22


# fmt: off
@options
class DenoiseOptions(Options):
    """Denoises pictures, keeping each one's name, size and mode."""

    logdir: str = option("", "A run of train_pixel_a3c.")
    input: str = option("", "A picture, or a folder of them.")
    output: str = option("", "The folder for the results. It may not hold the input.")
    action_maps: bool = option(False, "Also draw each step's actions, as NAME.actions-STEP.png.")
    explore: bool = option(False, "Sample actions rather than act greedily.")
    seed: int = option(0, "Seeds the sampled actions.", low=0, high=2**31 - 1)
# fmt: on


def denoise_plane(run: Callable[..., Any], plane: Array) -> tuple[Array, Array]:
    """Denoises one channel [H, W]. Returns it in its dtype, with action maps [steps, H, W]."""
    white, (height, width) = np.iinfo(plane.dtype).max, plane.shape
    result, actions = np.empty_like(plane), np.empty((STEPS, height, width), np.uint8)
    tiles = list(itertools.product(range(0, height, TILE), range(0, width, TILE)))
    for top, left in tqdm(tiles, unit="tile", leave=False, delay=3, disable=None):
        above, before = min(top, MARGIN), min(left, MARGIN)
        seen = plane[top - above : top + TILE + MARGIN, left - before : left + TILE + MARGIN]
        too_small = [(0, max(filters.RADIUS + 1 - side, 0)) for side in seen.shape]
        image = np.pad(seen, too_small, "edge").astype(np.float32) / white
        made = run(image=tf.constant(image[None, ..., None]))
        place = np.s_[..., top : top + TILE, left : left + TILE]
        rows, columns = result[place].shape
        inner = np.s_[..., above : above + rows, before : before + columns]
        result[place] = (white * made["image"].numpy()[0, ..., 0][inner]).round()
        actions[place] = made["actions"].numpy()[0][inner]
    return result, actions


def action_map(actions: Array, title: str, orientation: int = 1) -> Image.Image:
    """Draws an action map, turned upright by its EXIF orientation, with a legend at its right."""
    drawn = Image.fromarray(actions)
    drawn.putpalette(filters.COLOURS.tobytes())
    drawn.getexif()[ExifTags.Base.Orientation] = orientation
    drawn = ImageOps.exif_transpose(drawn)
    height = max(drawn.height, _LEGEND_ROW * (len(filters.NAMES) + 2))
    page = Image.new("RGB", (drawn.width + _LEGEND_WIDTH, height), "white")
    page.paste(drawn)
    pen, left = ImageDraw.Draw(page), drawn.width + 10
    pen.text((left, 6), title, "black", font_size=14)
    for row, (name, colour) in enumerate(zip(filters.NAMES, filters.COLOURS, strict=True), 1):
        top = 10 + row * _LEGEND_ROW
        pen.rectangle((left, top, left + 16, top + 16), tuple(colour.tolist()), "black")
        pen.text((left + 24, top), name, "black", font_size=14)
    return page


def _denoise_file(run: Callable[..., Any], source: Path, target: Path, maps: bool) -> None:
    photograph = photographs.read(source)
    pixels = photograph.pixels.copy()
    for channel in range(photograph.colours):
        pixels[..., channel], actions = denoise_plane(run, photograph.pixels[..., channel])
        if maps and channel == photograph.colours // 2:  # The green channel, in colour.
            for step, chosen in enumerate(actions, 1):
                drawn = action_map(chosen, f"Step {step}", photograph.orientation)
                with files.atomically(Path(f"{target}.actions-{step}.png")) as draft:
                    drawn.save(draft, "PNG")
    files.write_bytes(target, photograph.encode(pixels))


def _targets(source: Path, output: Path) -> dict[Path, Path]:
    root = source if source.is_dir() else source.parent
    found = photographs.listed(source, "input")
    # Skip earlier results in an output folder that lies inside the input folder.
    if source.is_dir() and output.resolve() != source.resolve():
        found = [p for p in found if not p.parent.resolve().is_relative_to(output.resolve())]
    targets = {path: output / path.relative_to(root) for path in found}
    if not targets or {p.resolve() for p in found} & {p.resolve() for p in targets.values()}:
        raise UsageError(f"--output={output} would overwrite the input. Choose another folder.")
    if output.exists() and not output.is_dir():
        raise UsageError(f"--output={output} is a file. Name a folder.")
    return targets


def denoise(logdir: Location, input: Location, output: Location, **options: Any) -> list[Path]:
    """Denoises pictures. A file that cannot be read is reported once the others are done.

    Args:
        logdir: A run of `pixel_a3c`.
        input: A picture, or a folder of them.
        output: The folder for the results.
        **options: The flags of the `denoise` command.

    Returns:
        The results' paths.

    Example:
        >>> tl.denoise("runs/denoiser", "noisy.png", "denoised")  # doctest: +SKIP
    """
    asked = DenoiseOptions.from_keywords(dict(options, logdir=logdir, input=input, output=output))
    if not (asked.input and asked.output):
        raise UsageError("Give both --input=FILE_OR_FOLDER and --output=FOLDER.")
    targets = _targets(Path(asked.input), Path(asked.output))
    model = loading.load(run_folder(asked.logdir).find_export())[0]
    if "denoise" not in model.signatures:
        raise UsageError(f"--logdir={asked.logdir} cannot denoise. Train with train_pixel_a3c.")
    random = np.random.default_rng(asked.seed)
    serve = loading.never_alone(model.signatures["denoise_sample" if asked.explore else "denoise"])

    def run(image: Any) -> Any:
        if not asked.explore:
            return serve(image=image)
        return serve(image=image, seed=tf.constant(random.integers(2**31, size=2, dtype=np.int32)))

    unread = []
    for source, target in tqdm(targets.items(), unit="file", disable=None):
        try:
            _denoise_file(run, source, target, asked.action_maps)
        except UsageError as error:
            if len(targets) == 1:
                raise
            log.warning("%s", error)
            unread.append(source)
    if unread:
        raise UsageError(
            f"{len(unread)} of {len(targets)} files could not be read. The rest are done."
        )
    return list(targets.values())
