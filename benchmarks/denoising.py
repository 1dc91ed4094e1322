"""Scores a pixel-wise A3C on photographs it was not trained on, with Gaussian noise of sigma 25.

    python -m benchmarks.denoising RUN [--picture=FILE]

The baseline is the best fixed sequence of five of the same filters, found by a beam search on these
very photographs. It runs in OpenCV, so it needs the dev extra.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import tfagents_lite
from tfagents_lite.applications.denoising import filters, photographs
from tfagents_lite.applications.denoising.env import STEPS

BEAM = 12
OPENCV = (
    lambda x: x - np.float32(1 / 255),
    lambda x: x,
    lambda x: x + np.float32(1 / 255),
    lambda x: cv2.GaussianBlur(x, (5, 5), 0.5),
    lambda x: cv2.bilateralFilter(x, 5, 0.1, 5),
    lambda x: cv2.medianBlur(x, 5),
    lambda x: cv2.GaussianBlur(x, (5, 5), 1.5),
    lambda x: cv2.bilateralFilter(x, 5, 1.0, 5),
    lambda x: cv2.boxFilter(x, -1, (5, 5)),
)


def psnr(images: list[np.ndarray], cleans: list[np.ndarray]) -> np.ndarray:
    """Of images in [0, 1], once they are rounded to 8 bits."""
    errors = [
        np.mean(((255 * x.clip(0, 1)).round() - c) ** 2)
        for x, c in zip(images, cleans, strict=True)
    ]
    return 10 * np.log10(255**2 / np.array(errors))


def best_sequence(noisy: list[np.ndarray], cleans: list[np.ndarray]) -> tuple[tuple, np.ndarray]:
    beam, best = [((), noisy)], ((), psnr(noisy, cleans))
    for _ in range(STEPS):
        tried = {}
        for sequence, images in beam:
            for action, function in enumerate(OPENCV):
                made = [function(x) for x in images]
                scores = psnr(made, cleans)
                tried[round(scores.mean(), 4)] = (*sequence, action), made, scores
        ranked = [tried[score] for score in sorted(tried, reverse=True)[:BEAM]]
        beam, best = [entry[:2] for entry in ranked], (ranked[0][0], ranked[0][2])
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--picture", help="Write noisy, denoised and an action map to this PNG.")
    args = parser.parse_args()
    names, random = photographs.HELD_OUT, np.random.default_rng(0)
    cleans = [photographs.read(path).grey() for path in photographs.bundled(names)]
    files = [
        (c + random.normal(0, 25, c.shape)).clip(0, 255).round().astype(np.uint8) for c in cleans
    ]
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as outputs:
        for name, pixels in zip(names, files, strict=True):
            Image.fromarray(pixels).save(Path(inputs, name))
        tfagents_lite.denoise(args.run, inputs, outputs, action_maps=bool(args.picture))
        ours = [np.asarray(Image.open(Path(outputs, name))) / 255 for name in names]
        if args.picture:
            shown = [
                Path(inputs, names[1]),
                *(Path(outputs, names[1] + s) for s in ("", ".actions-1.png")),
            ]
            panels = [np.asarray(Image.open(path).convert("RGB")) for path in shown]
            Image.fromarray(np.hstack(panels)).quantize(96).save(args.picture, optimize=True)
    noisy = [np.float32(pixels / 255) for pixels in files]
    sequence, fixed = best_sequence(noisy, cleans)
    titles = " | ".join(name.partition(".")[0] for name in names)
    print(f"| PSNR, dB | {titles} | Mean |\n{'|---' * 6}|")
    rows = {"Noisy": psnr(noisy, cleans), "Best fixed sequence": fixed, "Agent": psnr(ours, cleans)}
    for label, scores in rows.items():
        print(f"| {label} | {' | '.join(f'{x:.2f}' for x in (*scores, scores.mean()))} |")
    print("\nThat sequence:", ", ".join(filters.NAMES[action] for action in sequence))


if __name__ == "__main__":
    main()
