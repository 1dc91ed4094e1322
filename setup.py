import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="tfagents_lite",
    version=runpy.run_path(str(HERE / "tfagents_lite/core/version.py"))["__version__"],
    description="Deep reinforcement learning for TensorFlow 2 and Keras 3.",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["tfagents_lite", "tfagents_lite.*"]),
    package_data={"tfagents_lite": ["py.typed", "agents/*.pyi"]},
    entry_points={"console_scripts": ["tfagents-lite = tfagents_lite.cli.commands:main"]},
    python_requires=">=3.11",
    install_requires=[
        "absl-py>=2.5.1",
        "ale-py>=0.12.1",
        "charset-normalizer>=3.4",
        "cloudpickle>=3.1",
        "filelock>=4.7",
        "gymnasium>=1.4",
        "keras>=3.16",
        "numpy>=2.4.6",
        "pillow>=13.0",
        "scipy>=1.17",
        "tensorboard>=2.22",
        "tensorflow>=2.22.1",
        "tensorflow-probability[tf]>=0.25",
        "tqdm>=4.70.2",
        "wrapt>=2.5",
    ],
    extras_require={
        "box2d": ["gymnasium[box2d]"],
        "denoise": ["imagecodecs", "scikit-image>=0.26", "tifffile"],
        "docs": ["furo", "myst-parser", "sphinx"],
        "doom": ["vizdoom>=1.3.3"],
        "minigrid": ["minigrid>=3.3"],
        "mujoco": ["gymnasium[mujoco]"],
        "pettingzoo": ["pettingzoo>=1.28", "pygame-ce"],
        "profile": ["xprof"],
        "render": ["gymnasium[classic-control]"],
        "report": ["matplotlib>=3.11.2"],
        "search": ["optuna>=5.1"],
        "dev": [
            "ai-edge-litert",
            "hypothesis",
            "import-linter",
            "ipykernel",
            "mypy",
            "nbclient",
            "opencv-python-headless",
            "psutil",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=70.1",
            "tfagents_lite[box2d,denoise,docs,doom,minigrid,mujoco,pettingzoo,render,report,search]",
        ],
    },
)
