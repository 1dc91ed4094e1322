"""Writes `metrics.jsonl` and TensorBoard's events."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Array, Histogram
from tfagents_lite.monitoring import animation
from tfagents_lite.saving.folder import EVENTS, RunFolder


class Summaries:
    def __init__(self, folder: RunFolder) -> None:
        self._metrics = folder.metrics
        self._writer = tf.summary.create_file_writer(str(folder.path), filename_suffix=EVENTS)
        self._metrics.touch()

    def _write(self, step: int, values: Sequence[Mapping[str, Any]]) -> None:
        summary = tf.compat.v1.Summary(value=values)
        with self._writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)
        self._writer.flush()

    def scalars(self, step: int, row: Mapping[str, float]) -> None:
        finite = {name: value for name, value in row.items() if math.isfinite(value)}
        with self._metrics.open("a", encoding="utf-8") as lines:
            lines.write(json.dumps({"step": step} | finite) + "\n")
        charted = {k: v for k, v in finite.items() if "/" in k}
        self._write(step, [{"tag": name, "simple_value": value} for name, value in charted.items()])

    def settings(self, step: int, settings: Mapping[str, Any]) -> None:
        # TensorBoard renders Markdown. An indented block of JSON values stays text.
        text = "\n".join(f"    {name} = {json.dumps(value)}" for name, value in settings.items())
        kind = {"plugin_data": {"plugin_name": "text"}}
        self._write(
            step, [{"tag": "settings", "metadata": kind, "tensor": tf.make_tensor_proto(text)}]
        )

    def graph(self, function: Any) -> None:
        with self._writer.as_default():
            tf.summary.graph(function.graph)

    def animation(self, step: int, frames: Sequence[Array], fps: float) -> None:
        images = [animation.fitted(frame, 256) for frame in frames]
        self._write(step, [_image("eval/episode", images[0], animation.gif(images, fps))])

    def pictures(self, step: int, pictures: Mapping[str, Any]) -> None:
        """Images [H, W, 3] in [0, 1], and histograms."""
        self._write(step, [_picture(name, picture) for name, picture in pictures.items()])

    def close(self) -> None:
        self._writer.close()


def _image(tag: str, image: Image.Image, encoded: bytes) -> dict[str, Any]:
    size = {"height": image.height, "width": image.width, "colorspace": 3}
    return {"tag": tag, "image": size | {"encoded_image_string": encoded}}


def _picture(tag: str, picture: Any) -> dict[str, Any]:
    if isinstance(picture, Histogram):
        counts, edges = np.histogram(picture.values, 51, weights=np.asarray(picture.weights))
        buckets = {"bucket_limit": edges[1:].tolist(), "bucket": counts.tolist()}
        return {
            "tag": tag,
            "histo": {"min": edges[0], "max": edges[-1], "num": counts.sum(), **buckets},
        }
    image, buffer = Image.fromarray((255 * np.clip(picture, 0, 1)).astype(np.uint8)), io.BytesIO()
    image.save(buffer, "PNG")
    return _image(tag, image, buffer.getvalue())
