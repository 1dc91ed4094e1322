"""The options that say which env a run uses, how long it lasts and how it executes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.core.options import Options, option, options
from tfagents_lite.core.pictures import USUAL_SIDE
from tfagents_lite.core.readings import MAX_ROWS, Readings

COST = "cost"  # The key of `info` that safe RL sums over an episode.
TRUST_HELP = "Let a run or a dataset that you did not write import and call the code that it names."


def limits_by_name(cost_limit: float | Mapping[str, float] | None) -> dict[str, float]:
    if isinstance(cost_limit, Mapping):
        return dict(sorted(cost_limit.items()))
    return {} if cost_limit is None else {COST: cost_limit}


# fmt: off
@options
class EnvConfig(Options):
    """Which env, and how it is wrapped."""

    env: str = option("CartPole-v1", "A Gymnasium id, module:Id, or module:function.", fixed=True)
    env_kwargs: dict[str, Any] = option({}, "Arguments for the env, as JSON.", fixed=True)
    wrappers: str = option(
        "", "Wrappers, innermost first: 'FrameStackObservation(4),my_module:Mine(scale=2)'.",
        fixed=True)
    max_episode_steps: int | None = option(
        None, "Time limit in steps; auto keeps the env's own.", low=1, fixed=True)
    flicker: float = option(
        0.0, "Probability that an observation is blanked.", low=0, high=1, fixed=True)
    env_workers: int = option(
        0, "Processes that step slow Gymnasium envs; 0 steps them in this one.", low=0, high=1024)
    ray: str = option(
        "", "Place the env workers on the Ray cluster at this HOST:PORT, or at auto.")
    single_instance: bool = option(
        False, "Keep only one env alive at a time, also during evaluation.")
    inputs: dict[str, Any] = option(
        {}, "How entries of the observation are read where the guess is wrong, as JSON: "
        """'{"name": "raw"}', or standardized, category, image, set, mask or ignored.""",
        fixed=True)
    choose: str = option(
        "", "The entry of the observation whose row the Discrete action picks, or observation for "
        "the whole. The policy then scores each row, and takes any number of them.", fixed=True)
    max_rows: int = option(
        MAX_ROWS, "The most rows of a Sequence, or nodes of a Graph, that --choose does not name.",
        low=1, high=2**20, fixed=True)
    max_edges: int | None = option(
        None, "The most edges of a Graph. auto: 32 for each node that it may have.", low=1,
        high=2**20, fixed=True)
    dependent_actions: bool = option(
        False, "Draw each part of an action given the choice before it. A mask that depends on "
        "that choice turns this on.", fixed=True)
    image_size: int = option(
        USUAL_SIDE, "Larger images are shrunk to this height and width; 0 keeps their size, which "
        "is the default for your own network.", low=0, fixed=True)
    atari_frames: str = option(
        "stack", "Atari observations: four grey frames, one grey frame or one RGB frame.",
        choices=("stack", "grey", "rgb"), fixed=True)
    terminal_on_life_loss: bool = option(
        False, "On Atari, bootstrap nothing across a lost life. The game and its score go on.")
    fire_to_serve: bool = option(
        False, "On Atari, press FIRE in the first two steps of each life, whatever was chosen.",
        fixed=True)
    doom_health: bool = option(
        False, "In ViZDoom, observe any health that the scenario gives, beside the screen.",
        fixed=True)

    @property
    def readings(self) -> Readings:
        sets = self.choose, self.max_rows, self.max_edges
        return Readings(self.inputs, self.image_size, *sets, self.dependent_actions)


@options
class RunConfig(EnvConfig):
    """How long a run lasts, where it is kept and how it executes."""

    logdir: str = option(
        "", "The run folder. The same command resumes it. By default it is a folder under runs/ "
        "that is named after the agent, the env and the seed.")
    seed: int = option(0, "Seeds the weights, the envs and exploration.", low=0, fixed=True)
    total_steps: int = option(100_000, "Agent steps, summed over all envs and workers.", low=0)
    preset: str = option(
        "auto", "auto (tuned for the kind of env), none, or a preset's name.", fixed=True)
    config: str = option(
        "", "Take the settings in this config.json, or in this run's, in place of a preset.",
        fixed=True)
    init_from: str = option("", "Start from the weights of this run folder.", fixed=True)
    eval_every: int | None = option(
        None, "Steps between evaluations; 0 evaluates only at the end. auto: a tenth of the run, "
        "as long as evaluation takes at most a fifth as many steps as training.", low=0)
    eval_episodes: int = option(
        10, "Episodes per evaluation; 0 turns evaluation off.", low=0, high=10**8)
    eval_max_steps: int = option(
        10_000, "Steps at which evaluation cuts an episode of an env with no time limit.", low=1)
    eval_env: str = option("", "A held-out env to evaluate on. Default: the one that it trains on.")
    eval_env_kwargs: dict[str, Any] | None = option(
        None, "Arguments for evaluation's env, as JSON. auto: env_kwargs, if it is the same env.")
    baseline: str = option(
        "", "The rule or policy that runs today, as module:function, a run or an export. Training "
        "starts by imitating it, and evaluation reports the gain over it.", fixed=True)
    cost_limit: float | dict[str, float] | None = option(
        None, """The most that info["cost"] may sum to in a mean episode, or limits for other """
        """names in info, as JSON: '{"lost_sales": 20}'. auto: no limit.""", fixed=True)
    opponent: str = option(
        "random", "In a turn-based game, whom evaluation plays: random, a run, or module:function.")
    stop_at_return: float | None = option(None, "Stop once an evaluation's mean reaches this.")
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints; 0 saves only at the end. auto: a tenth of the run.",
        low=0)
    log_every: int | None = option(
        None, "Steps between logged points. auto: a hundredth of the run.", low=0)
    trust: bool = option(False, TRUST_HELP)
    mlflow: str = option("", "Also record the run in this MLflow experiment.")
    wandb: str = option("", "Also record the run in this Weights & Biases project.")
    device: str = option(
        "auto", "cpu, gpu, or one such as gpu:1. auto: a GPU, unless the network is tiny.")
    deterministic: bool = option(
        False, "Turn on TensorFlow's op determinism, which exact resuming needs on a GPU.")
    compile: str = option(
        "auto", "auto uses XLA except for convolution gradients on a CPU; graph uses none.",
        choices=("auto", "xla", "graph"))
    precision: str = option(
        "auto", "The dtype in which the torso computes. Weights and exports stay float32. auto: "
        "bfloat16 with --torso=nature or resnet, on a CPU that has that arithmetic.",
        choices=("auto", "float32", "bfloat16"))
    eager: bool = option(False, "Run op by op, for a debugger.")
    threads: int | None = option(
        None, "Threads per op. auto: in a command, one for small networks and else every core; in "
        "Python, as many as TensorFlow has.", low=1, high=1024)
    profile: bool = option(False, "Write a profiler trace of a few unrolls.")
    strategy: str = option(
        "single", "The tf.distribute strategy.", choices=("single", "mirrored", "multi_worker"))
    num_workers: int | None = option(
        None, "Logical CPU devices (mirrored) or local processes (multi_worker).", low=1, high=1024)
    trusted_network: bool = option(
        False, "Allow TF_CONFIG's cluster, whose port runs code for anyone who can reach it.")

    @property
    def limits(self) -> dict[str, float]:
        """The limit on each cost, by the cost's name in `info`."""
        return limits_by_name(self.cost_limit)

    @property
    def is_reviewed(self) -> bool:
        """Whether the run is judged against a baseline or a limit. Its envs then step in Python."""
        return bool(self.baseline or self.limits)
# fmt: on
