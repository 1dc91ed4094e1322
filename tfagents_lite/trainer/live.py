"""What an agent that is held in Python does with its trainer between calls of `fit`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.core import process
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.options import parse_option
from tfagents_lite.core.run_config import RunConfig
from tfagents_lite.distribute import strategies
from tfagents_lite.engine.algorithm import Algorithm
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.engine.multi_agent import by_player
from tfagents_lite.evaluation import playing
from tfagents_lite.evaluation.review import Review
from tfagents_lite.networks import cloning
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving.loading import Predictor
from tfagents_lite.serving.signatures import ServingPolicy
from tfagents_lite.settings import objects, sources
from tfagents_lite.settings.resolving import Resolved
from tfagents_lite.trainer.loop import Trainer


def open_trainer(agent: Algorithm, resolved: Resolved, origin: RunFolder | None) -> Trainer:
    """Returns the trainer of a new agent, or of one that is loaded from the run in `origin`."""
    config = resolved.job.config
    if strategies.needs_launcher(config):
        raise UsageError(
            "Local workers are processes of their own, and an agent lives in this one. Use "
            "tfagents_lite.train(), or set TF_CONFIG in each worker."
        )
    folder = RunFolder(config.logdir) if config.logdir else None
    if folder and origin and folder.is_same(origin):
        origin = None
    elif folder and origin:
        _refuse_run(folder)
    return Trainer(resolved, folder, agent, origin)


def new_folder(trainer: Trainer, logdir: Any) -> RunFolder | None:
    """Returns the folder that `fit(logdir=...)` is to start writing, if the agent has none yet."""
    if not (logdir := parse_option(RunConfig, "logdir", logdir)):
        return None
    if not trainer.recorder:
        _refuse_run(folder := RunFolder(logdir))
        return folder
    if not trainer.recorder.folder.is_same(RunFolder(logdir)):
        own = trainer.job.config.logdir
        raise UsageError(f"This agent writes to {own}. For another logdir, save it and load it.")
    return None


def _refuse_run(folder: RunFolder) -> None:
    if folder.config.exists():
        raise UsageError(
            f"{folder.path} already holds a run. To resume it, give logdir when you make the "
            "agent. Otherwise use another folder."
        )


def trainable_flags(trainer: Trainer) -> list[list[bool]]:
    return [cloning.trainable_flags(layer) for layer in trainer.runners.policy_layers]


def check_can_train(trainer: Trainer, flags_when_built: list[list[bool]], method: str) -> None:
    process.refuse_fork()
    if trainer.is_running:
        raise UsageError(f"{method} cannot be called from a callback of fit().")
    if trainable_flags(trainer) != flags_when_built:
        raise UsageError(
            "A layer was frozen or unfrozen after the agent was made, which its optimizer would "
            "not follow. Make a new agent with the model."
        )


def check_has_policy(trainer: Trainer) -> None:
    process.refuse_fork()
    if not (algorithm := trainer.job.algorithm).has_policy:
        raise UsageError(f"{algorithm.__name__} has no policy. Call its model instead.")


def predictor(trainer: Trainer, player: str) -> Predictor:
    policies = by_player(trainer.runners.algorithm)
    if (policy := policies.get(player, policies.get(""))) is None:
        raise UsageError(f"Each player has a policy. Pass player= one of {list(policies)}.")
    served = ServingPolicy(policy)
    return Predictor(served.concrete(), served.spaces, served.state_size)


def policy_distribution(trainer: Trainer, inputs: Mapping[str, Any]) -> Any:
    policy = by_player(trainer.runners.algorithm)[""]
    tensors = {name: tf.constant(x) for name, x in inputs.items()}
    return policy._policy_distribution(*ServingPolicy(policy).unpack(tensors))


def play(trainer: Trainer, env: Any, keywords: Mapping[str, Any]) -> Evaluation:
    """Plays episodes with the live policy, on `env` or else on the run's own."""
    plain, things = objects.split(keywords)
    asked, job, runners = playing.PlayOptions.from_keywords(plain), trainer.job, trainer.runners
    if trainer.is_running and job.config.single_instance:
        raise UsageError("With single_instance, evaluate between calls of fit, or by eval_every.")
    changes = asked.env_changes
    own = trainer.known_source.instance if trainer.known_source else None
    if env is None and changes == dict.fromkeys(changes):
        source = trainer.source
    else:
        env = env if env is not None else own if own is not None else trainer.source.maker
        source = sources.another(job.config, job.spaces, "this agent", env, **changes)
    played = source.instance
    if own is not None and played is not None and played.unwrapped is own.unwrapped:
        if trainer.is_running:
            raise UsageError("Nothing evaluates on an instance in mid-training. Pass another env.")
        runners.first.forget_instance()
    served, device = ServingPolicy(runners.algorithm), runners.parts.replicas.device
    policy = playing.Served(served, served.state_size)
    cap, limits = job.config.eval_max_steps, job.config.limits
    return playing.play(policy, source, asked, cap, things, device, limits)


def verdict(trainer: Trainer) -> Evaluation | None:
    """Returns the result of the run's export or, if it has no folder, of its live weights."""
    if trainer.recorder:
        review = Review.read(trainer.recorder.folder)
        return review.evaluation if review else None
    current = trainer.validation.evaluated_step == trainer.runners.steps
    return trainer.validation.latest if current else None
