"""Scores a pixel-wise A3C on photographs it was not trained on, with Gaussian noise of sigma 25.

    python -m benchmarks.denoising RUN [--picture=FILE]

One baseline is the best fixed sequence of five of the same filters, found by a beam search on these
very photographs. It runs in OpenCV, so it needs the dev extra. The other is BM3D, which is
installed into a virtual environment of its own under --peers.

The first table has the photographs that defaults are tuned on. Never tune on the second's.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import tfagents_lite
from benchmarks.speed import python_for
from tfagents_lite.applications.denoising import filters, photographs
from tfagents_lite.applications.denoising.env import STEPS

BEAM, SIGMA = 12, 25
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


def peer(peers: Path, *arguments: object) -> None:
    command = [python_for("bm3d", peers), "-m", "benchmarks.denoising_peer", *map(str, arguments)]
    subprocess.run(command, check=True)


def compare(paths: list[Path], run: str, peers: Path, picture: str | None) -> None:
    names, random = [path.name for path in paths], np.random.default_rng(0)
    cleans = [photographs.read(path).grey() for path in paths]
    files = [np.uint8((c + random.normal(0, SIGMA, c.shape)).clip(0, 255).round()) for c in cleans]
    noisy = [np.float32(pixels / 255) for pixels in files]
    sequence, fixed = best_sequence(noisy, cleans)
    rows = {"Noisy": psnr(noisy, cleans), "Best fixed sequence": fixed}
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as outputs:

        def scores() -> np.ndarray:
            return psnr([np.asarray(Image.open(Path(outputs, x))) / 255 for x in names], cleans)

        for name, pixels in zip(names, files, strict=True):
            Image.fromarray(pixels).save(Path(inputs, name))
        peer(peers, "denoise", inputs, outputs, SIGMA)
        rows["BM3D"] = scores()
        tfagents_lite.denoise(run, inputs, outputs, action_maps=bool(picture))
        rows["Agent"] = scores()
        if picture:
            shown = [
                Path(inputs, names[1]),
                *(Path(outputs, names[1] + s) for s in ("", ".actions-1.png")),
            ]
            panels = [np.asarray(Image.open(path).convert("RGB")) for path in shown]
            Image.fromarray(np.hstack(panels)).quantize(96, Image.Quantize.MEDIANCUT).save(
                picture, optimize=True
            )
    print(f"\n| PSNR, dB | {' | '.join(path.stem for path in paths)} | Mean |\n{'|---' * 6}|")
    for label, each in rows.items():
        print(f"| {label} | {' | '.join(f'{x:.2f}' for x in (*each, each.mean()))} |")
    print("\nThat sequence:", ", ".join(filters.NAMES[action] for action in sequence))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--picture", help="Write noisy, denoised and an action map to this PNG.")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    args = parser.parse_args()
    compare(photographs.bundled(photographs.HELD_OUT), args.run, args.peers, args.picture)
    with tempfile.TemporaryDirectory() as folder:
        peer(args.peers, "photographs", folder)
        compare(sorted(Path(folder).iterdir()), args.run, args.peers, None)


if __name__ == "__main__":
    main()
