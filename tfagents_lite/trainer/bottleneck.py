"""Says, once, if a run mostly waits for its env, and names the flags that would help."""

from __future__ import annotations

from tfagents_lite.core.config import Config
from tfagents_lite.core.errors import log
from tfagents_lite.core.options import offered
from tfagents_lite.envs.source import EnvSource

WATCHED_SECONDS = 10.0
LARGE_SHARE = 0.4  # The env is reported if it takes at least this share of the time.
SMALL_SHARE = 0.15  # Overlap is suggested if the rest takes at least this share of the time.
# The seconds that a step of all the envs must take, for env workers and for overlap to pay.
WORTH_WORKERS, WORTH_OVERLAP = 3e-4, 1e-3


class Bottleneck:
    """Adds up where the time of steady training goes."""

    def __init__(self) -> None:
        self._steps, self._seconds, self._in_env, self._said = 0, 0.0, 0.0, False

    def note(
        self, steps: int, seconds: float, in_env: float, config: Config, source: EnvSource
    ) -> None:
        """Records one actor's steps and seconds for one stretch of training."""
        self._steps += steps
        self._seconds += seconds
        self._in_env += in_env
        if self._said or self._seconds < WATCHED_SECONDS or not self._steps:
            return
        self._said, share = True, self._in_env / self._seconds
        per_batch = self._in_env / self._steps * config.num_envs / config.actor_count
        if share >= LARGE_SHARE and per_batch >= WORTH_WORKERS:
            flags = _advice(share, per_batch, config, source)
            if flags or share > 1 - SMALL_SHARE:
                fix = f"Try {', or '.join(flags)}." if flags else "Only a quicker env would help."
                log.info("The env takes %.0f%% of this run's time. %s", 100 * share, fix)


def _advice(share: float, per_batch: float, config: Config, source: EnvSource) -> list[str]:
    flags, own = [], config.num_envs // config.actor_count
    spreads = not source.size and (config.wrappers or not source.atari)  # ALE has its own threads.
    if spreads and own == 1:
        flags.append("--num_envs=4 --env_workers=4 in a new run, to step several envs at once")
    elif spreads and config.env_workers < own:
        flags.append(f"--env_workers={own}, or one for each core, to step the envs at once")
    able = "overlap" in (field.name for field in offered(type(config)))
    able &= not (config.overlapped or source.spaces.seats or config.actor_count > 1)
    if able and 1 - share >= SMALL_SHARE and per_batch >= WORTH_OVERLAP:
        flags.append("--overlap, to learn while the envs step")
    return flags
