"""Deep reinforcement learning for TensorFlow 2 and Keras 3.

Importing this package registers the `lite/...` envs with Gymnasium. TensorFlow loads on first use.
"""

from tfagents_lite.api import evaluate, export, load_policy, make_env, train, training
from tfagents_lite.applications.denoising.inference import denoise
from tfagents_lite.applications.tf1.importing import import_tf1
from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.version import __version__
from tfagents_lite.envs.compiled import CompiledEnv
from tfagents_lite.envs.registry import register_envs as _register_envs
from tfagents_lite.experiments.recording import record
from tfagents_lite.experiments.reporting import report
from tfagents_lite.experiments.sweeping import sweep

__all__ = [
    "CompiledEnv",
    "TrainingError",
    "UsageError",
    "__version__",
    "denoise",
    "evaluate",
    "export",
    "import_tf1",
    "load_policy",
    "make_env",
    "record",
    "report",
    "sweep",
    "train",
    "training",
]

_register_envs()
