"""`lite/Denoise-v0`: every pixel of a noisy crop picks a filter (Furuta et al. 2019)."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfagents_lite.applications.denoising import filters, photographs
from tfagents_lite.applications.denoising.variations import varied
from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Tensor
from tfagents_lite.envs.compiled import CompiledEnv, Random

STEPS = 5
# The most pixels to keep in memory. Past that, pictures are cropped to their centres.
MOST_PIXELS = 2**28
# The default and the highest level of each kind of noise. The units are, in order: sigma out of
# 255, photons at white, and the share of pixels.
NOISES = {"gaussian": (25.0, 255.0), "poisson": (30.0, 1000.0), "salt_and_pepper": (0.1, 1.0)}


def add_noise(clean: Tensor, kind: str, level: float, random: Random) -> Tensor:
    """Adds noise to levels 0 to 255. Returns an image in [0, 1], clipped and rounded to 8 bits."""
    levels, shape = tf.cast(clean, tf.float32), clean.shape
    if kind == "gaussian":
        noisy = levels + level * random.normal(shape)
    elif kind == "poisson":  # Samples by inverting each grey level's Poisson CDF, cut off at white.
        counts, mean = np.arange(math.ceil(level)), np.arange(256)[:, None] / 255 * level + 1e-30
        mass = np.exp(counts * np.log(mean) - mean - np.cumsum(np.log(counts.clip(1))))
        below = tf.gather(mass.cumsum(1).astype("f4"), tf.cast(clean, tf.int32))
        photons = tf.reduce_sum(tf.cast(random.uniform(shape)[..., None] > below, tf.float32), -1)
        noisy = photons * (255 / level)
    else:
        draw = random.uniform(shape)
        noisy = tf.where(draw < level, tf.where(draw < level / 2, 0.0, 255.0), levels)
    return tf.round(tf.clip_by_value(noisy, 0.0, 255.0)) / 255


@functools.lru_cache(maxsize=1)
def _load(files: tuple[tuple[Path, int], ...], crop: int) -> tuple[Array, Array]:
    """Returns all grey pixels as one flat array, and each picture's start, height and width."""
    side, pictures = max(crop, math.isqrt(MOST_PIXELS // len(files))), []
    for path, _ in files:
        try:
            grey = photographs.read(path).grey()
        except UsageError as error:
            log.warning("Left out: %s", error)
            continue
        if min(grey.shape) < crop:
            log.warning("Left out: %s is smaller than --crop=%d.", path, crop)
            continue
        top, left = (max(size - side, 0) // 2 for size in grey.shape)
        pictures.append(grey[top : top + side, left : left + side].copy())
    if not pictures:
        raise UsageError("None of the pictures in --images can be used. Add some, or lower --crop.")
    starts = np.cumsum([0, *(picture.size for picture in pictures[:-1])])
    table = np.column_stack([starts, [picture.shape for picture in pictures]])
    return np.concatenate([picture.ravel() for picture in pictures]), table.astype(np.int64)


class Denoise(CompiledEnv):
    """An episode is five steps. Its reward is 255 times the fall in mean squared error.

    The observation has the `image` so far and the `noisy` one that it started as. An agent makes
    its map of rewards from `clean`, which a policy must not read.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        images: str = "",
        noise: str = "gaussian",
        noise_level: float | None = None,
        crop: int = 70,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        usual, highest = NOISES[noise]
        self._noise, self._level, self._crop = noise, noise_level or usual, crop
        if self._level > highest:
            raise UsageError(f"--noise_level={noise_level:g}: for {noise}, at most {highest:g}.")
        if images:
            paths = photographs.listed(Path(images).expanduser(), "images")
        else:
            paths = photographs.bundled(photographs.BUNDLED)
        self._files = tuple((path, path.stat().st_mtime_ns) for path in paths)
        plane = gym.spaces.Box(-np.inf, np.inf, (crop, crop, 1), np.float32)
        self.observation_space = gym.spaces.Dict(image=plane, noisy=plane, clean=plane)
        self.action_space = gym.spaces.MultiDiscrete(np.full((crop, crop), len(filters.NAMES)))

    @functools.cached_property
    def _store(self) -> tuple[Any, Array]:
        pixels, table = _load(self._files, self._crop)
        with tf.init_scope():  # As a constant, it would be compiled into the program.
            return tf.Variable(pixels, trainable=False), table

    def loaded(self) -> Denoise:
        """Reads the pictures now. A trace that is the first to need them has to be repeated."""
        _ = self._store
        return self

    def _crops(self, batch: int, random: Random) -> Tensor:
        """Returns random crops [B, crop, crop, 1] of bytes, flipped and transposed at random."""
        (pixels, table), crop = self._store, self._crop
        chosen = tf.gather(table, random.integers([batch, 1, 1], len(table)))
        start, height, width = tf.unstack(chosen, axis=-1)

        def coin() -> Tensor:
            return random.uniform([batch, 1, 1]) < 0.5

        down, right = np.mgrid[:crop, :crop].astype(np.int64)
        down, right = (tf.where(coin(), crop - 1 - x, x) for x in (down, right))
        transposed = coin()
        row = random.integers(start.shape, height - crop + 1) + tf.where(transposed, right, down)
        column = random.integers(start.shape, width - crop + 1) + tf.where(transposed, down, right)
        return pixels.sparse_read(start + row * width + column)[..., None]

    def examples(self, count: int, random: Random) -> tuple[Tensor, Tensor]:
        """Returns noisy crops and their clean originals, with more variety than episodes have."""
        crops = tf.cast(self._crops(count, random), tf.float32) / 255
        levels = tf.round(255 * varied(crops, random))
        return add_noise(levels, self._noise, self._level, random), levels / 255

    def initial(self, batch: int, random: Random) -> dict[str, Tensor]:
        clean = self._crops(batch, random)
        noisy = add_noise(clean, self._noise, self._level, random)
        return {
            "image": noisy,
            "noisy": noisy,
            "clean": tf.cast(clean, tf.float32) / 255,
            "age": tf.zeros([batch], tf.int64),
        }

    def transition(self, state: Any, action: Tensor, random: Random) -> tuple[Any, Tensor, Tensor]:
        image = filters.choose(filters.outcomes(state["image"]), action)
        after = state | {"image": image, "age": state["age"] + 1}
        fall = tf.square(state["image"] - state["clean"]) - tf.square(image - state["clean"])
        return after, 255 * tf.reduce_mean(fall, [1, 2, 3]), after["age"] == STEPS

    def observe(self, state: Any) -> dict[str, Tensor]:
        return {name: state[name] for name in ("image", "noisy", "clean")}

    def draw(self, state: Any) -> Array:
        both = np.concatenate([state["image"], state["clean"]], 1)
        return (255 * both.clip(0, 1)).round().astype(np.uint8).repeat(3, -1)
