"""The parts of `benchmarks.denoising` that run in BM3D's own environment.

python -m benchmarks.denoising_peer denoise INPUTS OUTPUTS SIGMA
python -m benchmarks.denoising_peer photographs OUTPUTS
"""

import sys
from pathlib import Path

import bm3d
import numpy as np
import pywt.data
from PIL import Image
from sklearn.datasets import load_sample_image


def denoise(inputs: str, outputs: str, sigma: str) -> None:
    for path in Path(inputs).iterdir():
        made = bm3d.bm3d(np.asarray(Image.open(path)) / 255, float(sigma) / 255)
        Image.fromarray(np.uint8((255 * made.clip(0, 1)).round())).save(Path(outputs, path.name))


def photographs(outputs: str) -> None:
    """Writes the four photographs that PyWavelets and scikit-learn have and scikit-image lacks."""
    found = {name: getattr(pywt.data, name)() for name in ("aero", "ascent")}
    found |= {name: load_sample_image(f"{name}.jpg") for name in ("china", "flower")}
    for name, pixels in found.items():
        Image.fromarray(pixels).save(Path(outputs, f"{name}.png"))


if __name__ == "__main__":
    {"denoise": denoise, "photographs": photographs}[sys.argv[1]](*sys.argv[2:])
