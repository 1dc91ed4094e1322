"""Writes `metrics.jsonl` and TensorBoard's events."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Histogram
from tfagents_lite.monitoring import animation
from tfagents_lite.saving.folder import EVENTS, RunFolder

_SAMPLES = 10_000  # Samples that represent a distribution, since a histogram takes no weights.


class Summaries:
    def __init__(self, folder: RunFolder) -> None:
        self._metrics = folder.metrics
        self._writer = tf.summary.create_file_writer(str(folder.path), filename_suffix=EVENTS)
        self._metrics.touch()

    @contextlib.contextmanager
    def _at(self, step: int) -> Iterator[None]:
        with self._writer.as_default(step), tf.summary.record_if(True):
            yield
        self._writer.flush()

    def scalars(self, step: int, row: Mapping[str, float]) -> None:
        finite = {name: value for name, value in row.items() if math.isfinite(value)}
        with self._metrics.open("a", encoding="utf-8") as lines:
            lines.write(json.dumps({"step": step} | finite) + "\n")
        with self._at(step):
            for name in (name for name in finite if "/" in name):
                tf.summary.scalar(name, finite[name])

    def settings(self, step: int, settings: Mapping[str, Any]) -> None:
        # TensorBoard renders Markdown. An indented block of JSON values stays text.
        text = "\n".join(f"    {name} = {json.dumps(value)}" for name, value in settings.items())
        with self._at(step):
            tf.summary.text("settings", text)

    def graph(self, function: Any) -> None:
        with self._writer.as_default():
            tf.summary.graph(function.graph)

    def animation(self, step: int, frames: Sequence[Array], fps: float) -> None:
        from tensorboard.plugins.image.metadata import create_summary_metadata

        images = [animation.fitted(frame, 256) for frame in frames]
        # Use the layout of `tf.summary.image`, which itself encodes only PNG and not GIF.
        image = [*(str(side).encode() for side in images[0].size), animation.gif(images, fps)]
        with self._at(step):
            metadata = create_summary_metadata(None, None)
            tf.summary.write("eval/episode", tf.constant(image), metadata=metadata)

    def pictures(self, step: int, pictures: Mapping[str, Any]) -> None:
        """Writes images, [H, W, 3] in [0, 1], and histograms to TensorBoard."""
        with self._at(step):
            for name, picture in pictures.items():
                if isinstance(picture, Histogram):
                    counts = np.round(_SAMPLES * np.asarray(picture.weights)).astype(int)
                    tf.summary.histogram(name, np.repeat(picture.values, counts), buckets=51)
                else:
                    tf.summary.image(name, tf.clip_by_value(picture, 0, 1)[None])

    def close(self) -> None:
        self._writer.close()
