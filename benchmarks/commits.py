"""Copies of this project, to run beside the checkout."""

import io
import subprocess
import tarfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def unpack(commit: str, folder: Path) -> str:
    """Writes a commit's files into `folder`, and returns its full name."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()
