"""Deep reinforcement learning for TensorFlow 2 and Keras 3.

Importing this package registers the `lite/...` envs with Gymnasium, and `Agent.model`'s class with
Keras once that is imported. TensorFlow loads on first use.
"""

from tfagents_lite import agents, callbacks, datasets, losses, networks, ops, replay, testing
from tfagents_lite.agents.base import Agent
from tfagents_lite.api.checking import check
from tfagents_lite.api.evaluating import evaluate
from tfagents_lite.api.exporting import export, load_policy
from tfagents_lite.api.recording import record
from tfagents_lite.api.runs import load, make_env, train, training
from tfagents_lite.applications.denoising.inference import denoise
from tfagents_lite.applications.tf1.importing import import_tf1
from tfagents_lite.core.errors import TrainingError, UsageError
from tfagents_lite.core.imports import import_with as _import_with
from tfagents_lite.core.options import option, options
from tfagents_lite.core.process import configure
from tfagents_lite.core.types import Decision, Step, Unroll
from tfagents_lite.core.version import __version__
from tfagents_lite.envs.compiled import CompiledEnv
from tfagents_lite.envs.registry import register_envs as _register_envs
from tfagents_lite.experiments.reporting import report
from tfagents_lite.experiments.sweeping import sweep

__all__ = [
    "Agent",
    "CompiledEnv",
    "Decision",
    "Step",
    "TrainingError",
    "Unroll",
    "UsageError",
    "__version__",
    "agents",
    "callbacks",
    "check",
    "configure",
    "datasets",
    "denoise",
    "evaluate",
    "export",
    "import_tf1",
    "load",
    "load_policy",
    "losses",
    "make_env",
    "networks",
    "ops",
    "option",
    "options",
    "record",
    "replay",
    "report",
    "sweep",
    "testing",
    "train",
    "training",
]

_register_envs()
_import_with("keras", "tfagents_lite.trainer.keras_model")
