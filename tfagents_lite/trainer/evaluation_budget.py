"""How many env steps a run's evaluations may take, beside those of training."""

from __future__ import annotations

from tfagents_lite.core.config import Config
from tfagents_lite.envs.source import EnvSource

SHARE = 0.2  # The largest ratio of evaluation to training steps, unless the user asks for more.


def is_rationed(config: Config, source: EnvSource) -> bool:
    """Whether evaluation keeps to `SHARE`. A compiled env costs next to nothing, an offline run has
    no budget of env steps, and `stop_at_return` needs its evaluations."""
    asked = config.eval_every is not None or config.stop_at_return is not None
    return not (asked or source.compiled or config.offline)


def describe_cost(config: Config, source: EnvSource) -> str:
    """Says how many steps evaluation will take, beside those of training."""
    episodes = f"{config.eval_episodes:,} episode{'s' if config.eval_episodes > 1 else ''}"
    if is_rationed(config, source):
        most = int(SHARE * config.total_steps)
        also = " The baseline also plays those episodes." if config.baseline else ""
        return (
            f"Each evaluation plays {episodes}. Evaluations take at most {most:,} more steps, "
            f"except that the last one always runs.{also}"
        )
    times = -(-config.total_steps // config.eval_period) if config.eval_period else 1
    if times > 1:  # The chosen weights are also scored on fresh episodes.
        times += 1
    if config.baseline:  # It plays the episodes that choose the weights, and the fresh ones.
        times += min(times, 2)
    steps = times * config.eval_episodes * (source.time_limit or 0)
    at_most = f", which is at most {steps:,} more steps" if steps else ""
    return f"Each evaluation plays {episodes}, and there are up to {max(times, 1):,}{at_most}."


def can_afford(config: Config, source: EnvSource, steps: int, spent: int, longest: float) -> bool:
    """Whether the budget allows another evaluation, besides the final one and the reported score.

    The budget is spread over the run.

    Args:
        steps: The steps of training so far.
        spent: The steps of evaluation so far.
        longest: The largest mean episode length so far, or 0 if none is known.
    """
    if not is_rationed(config, source):
        return True
    limit = None if source.atari else source.time_limit  # Atari's is hardly ever reached.
    cost = config.eval_episodes * (limit or longest or config.eval_max_steps)
    room, done = SHARE * config.total_steps - 2 * cost, steps / config.total_steps
    return spent + cost <= room and spent + cost / 2 <= room * done
