"""Draws a model's predicted trajectory beside the real one, as a picture for TensorBoard."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tfagents_lite.core.types import Array

MOST_PANELS, COLUMNS, WIDTH, HEIGHT = 16, 4, 220, 120
_MARGIN, _TITLE = 8, 18  # In pixels.
_COLOURS = {"real": "black", "predicted": "#d55e00"}


def _series(real: Mapping[str, Array], predicted: Mapping[str, Array]) -> Iterator[tuple]:
    """Yields each number's place in its entry, its name, and its real and predicted values."""
    for name, values in real.items():
        both = np.array(
            [np.reshape(x, [len(values), -1]) for x in (values, predicted[name])], float
        )
        for i in range(both.shape[2]):
            yield i, f"{name}[{i}]" if both.shape[2] > 1 else name, both[:, :, i]


def draw(real: Mapping[str, Array], predicted: Mapping[str, Array]) -> Array:
    """Returns a picture [H, W, 3] in [0, 1], with a panel for each number of the entries [T, ...].

    If there are too many numbers, the first few of every entry are drawn.
    """
    from PIL import Image, ImageDraw

    panels: Sequence[tuple] = sorted(_series(real, predicted), key=lambda x: x[0])[:MOST_PANELS]
    rows = -(-len(panels) // COLUMNS)
    picture = Image.new("RGB", (COLUMNS * WIDTH, rows * HEIGHT + _TITLE), "white")
    pen = ImageDraw.Draw(picture)
    for i, (label, colour) in enumerate(_COLOURS.items()):
        pen.text((_MARGIN + 40 * i, 2), label, colour)
    for i, (_, name, both) in enumerate(panels):
        left, top = i % COLUMNS * WIDTH + _MARGIN, i // COLUMNS * HEIGHT + 2 * _TITLE
        width, height = WIDTH - 2 * _MARGIN, HEIGHT - _TITLE - _MARGIN
        low, high = (both := np.nan_to_num(both)).min(), both.max()
        title = f"{name.removeprefix('observation_')}: {low:.3g} to {high:.3g}"
        pen.text((left, top - _TITLE + 3), title, "black")
        pen.rectangle((left, top, left + width, top + height), outline="lightgrey")
        across = left + np.linspace(0, width, both.shape[1])
        for values, colour in zip(both, _COLOURS.values(), strict=True):
            down = top + height * (
                (high - values) / (high - low) if high > low else 0.5 + 0 * values
            )
            pen.line(list(zip(across, down, strict=True)), colour, 2)
    return np.asarray(picture, np.float32) / 255
