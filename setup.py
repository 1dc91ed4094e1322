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
    install_requires=[  # `make test-oldest` tests each floor, the extras' too.
        "absl-py>=1.4",
        "ale-py>=0.12.1",
        "charset-normalizer>=3.3",
        "cloudpickle>=2.2.1",
        "filelock>=3.13",
        "gymnasium>=1.1.1",
        "keras>=3.9",  # Before it, a stored config can make Keras import any module.
        "ml-dtypes!=0.7.0",  # TensorFlow imports it, and that release takes 0.4 seconds to load.
        "numpy>=1.26",
        "pandas>=2.1.4",
        "pillow>=10.3",
        "platformdirs>=4",
        "psutil>=5.9.4",
        "scipy>=1.11.2",
        "tensorboard>=2.19",
        "tensorflow>=2.19",
        "tqdm>=4.66",
        "wrapt>=1.14.1",
    ],
    extras_require={
        "box2d": ["box2d>=2.3.10", "pygame-ce>=2.4"],
        "cuda": ["tensorflow[and-cuda]"],
        "datasets": ["minari[hdf5]>=0.5.4", "openpyxl>=3.1", "pyarrow>=15"],
        "denoise": ["imagecodecs>=2024.6.1", "scikit-image>=0.22", "tifffile>=2024.8.30"],
        "docs": ["furo", "myst-parser", "sphinx"],
        "doom": ["vizdoom>=1.3"],
        "minatar": ["minatar>=1.0.15"],
        "minigrid": ["minigrid>=3"],
        # With what its local store needs.
        "mlflow": ["alembic>=1.13", "mlflow-skinny>=3.1", "sqlalchemy>=2.0.25"],
        "mujoco": ["gymnasium[mujoco]"],
        "onnx": ["onnxruntime>=1.20", "tf2onnx>=1.17"],
        "panda": ["panda-gym>=3.0.7"],
        "pettingzoo": ["pettingzoo>=1.27", "pygame-ce>=2.4"],
        "profile": ["xprof"],
        "ray": ["ray>=2.61"],  # From this version, a cluster asks for its token by default.
        "render": ["pygame-ce>=2.4"],
        "report": ["matplotlib>=3.8"],
        "search": ["optuna>=4"],
        # tf-keras is tied to one version of TensorFlow, so pip may change that to suit it.
        "tfp": ["tensorflow-probability>=0.25", "tf-keras>=2.19"],
        "wandb": ["wandb>=0.20.1"],
        "test": [
            "ai-edge-litert>=1.2",
            "hypothesis>=6.130",
            "ipykernel>=6.29",
            "nbclient>=0.10",
            "opencv-python-headless>=4.10.0.84",
            "pytest>=9.1",
            "pytest-xdist>=3.6",
            "setuptools>=70.1",
            "tfagents_lite[box2d,datasets,denoise,doom,minatar,minigrid,mujoco]",
            "tfagents_lite[mlflow,onnx,pettingzoo,ray,render,report,search,tfp,wandb]",
        ],
        "dev": ["import-linter", "mypy", "ruff", "tfagents_lite[docs,test]"],
    },
)
