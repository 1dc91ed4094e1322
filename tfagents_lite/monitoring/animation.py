"""Shows frames: as a GIF, or live in a window."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.imports import import_extra
from tfagents_lite.core.types import Array


def as_rgb(frame: Any) -> Array:
    """Converts a rendered frame to uint8 [H, W, 3 or 4]. Floats may range up to 1 or to 255."""
    frame = np.atleast_3d(frame)
    if frame.dtype != np.uint8:
        top = 1 if frame.max() <= 1.001 else 65535 if frame.dtype == np.uint16 else 255
        frame = (np.nan_to_num(frame * (255 / top)).clip(0, 255)).round().astype(np.uint8)
    return frame.copy() if frame.shape[-1] > 2 else frame[..., :1].repeat(3, -1)


def fitted(frame: Array, longest: int) -> Image.Image:
    """Shrinks or enlarges a frame by an integer factor, to at most `longest` pixels a side.
    Enlarging uses nearest-neighbour sampling."""
    image = Image.fromarray(frame).convert("RGB")
    if max(image.size) > longest:
        return image.reduce(-(-max(image.size) // longest))
    factor = longest // max(image.size)
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)


def gif(images: Sequence[Image.Image], fps: float) -> bytes:
    first, *rest = (image.quantize(method=Image.Quantize.FASTOCTREE) for image in images)
    # Browsers ignore frame durations under 20 ms.
    buffer, milliseconds = io.BytesIO(), max(20, round(1000 / fps))
    first.save(
        buffer,
        "GIF",
        save_all=True,
        append_images=rest,
        duration=milliseconds,
        loop=0,
        optimize=False,
    )
    return buffer.getvalue()


class Window:
    """Draws each frame that it is called with, in real time, until it is closed."""

    def __init__(self, title: str, fps: float) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        pygame = import_extra("pygame", "render", "--window")
        try:
            pygame.display.init()
            hidden = pygame.display.get_driver() in ("offscreen", "dummy")
        except pygame.error:
            hidden = True
        if hidden and "SDL_VIDEODRIVER" not in os.environ:
            raise UsageError("--window needs a display, and there is none. Use --gif=FILE.")
        pygame.display.set_caption(title)
        self._pygame: Any = pygame
        self._clock, self._fps, self._open = pygame.time.Clock(), fps, True

    def __call__(self, frame: Array) -> bool:
        pygame = self._pygame
        if self._open and any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()
        if self._open:
            image = fitted(frame, 640)
            screen = pygame.display.get_surface() or pygame.display.set_mode(image.size)
            screen.blit(pygame.image.frombuffer(image.tobytes(), image.size, "RGB"), (0, 0))
            pygame.display.flip()
            self._clock.tick(self._fps)
        return self._open

    def close(self) -> None:
        self._open = False
        self._pygame.display.quit()
