"""What is timed. Each library is given these same sizes. Only the standard library is imported."""

import json
import sys
import time
from typing import Any

CARTPOLE, PENDULUM, LANDER = "CartPole-v1", "Pendulum-v1", "LunarLander-v3"
PONG, HOPPER, CHEETAH = "PongNoFrameskip-v4", "Hopper-v5", "HalfCheetah-v5"
_PPO = dict(agent="ppo", num_envs=8, unroll_length=128, epochs=4, batch_size=256)
_DQN = dict(agent="dqn", num_envs=1, updates_per_unroll=1, replay_capacity=50_000, warmup_steps=200)
_WIDE = dict(_DQN, unroll_length=1, batch_size=256, hidden_sizes=(256, 256))
WORKLOADS: dict[str, dict[str, Any]] = {
    "ppo": dict(_PPO, env=CARTPOLE, hidden_sizes=(64, 64)),
    "dqn": dict(_DQN, env=CARTPOLE, unroll_length=1, batch_size=64, hidden_sizes=(64, 64)),
    "ddpg": dict(_WIDE, agent="ddpg", env=PENDULUM),
    "sac-cheetah": dict(_WIDE, agent="sac", env=CHEETAH),
    "ppo-cheetah": dict(_PPO, env=CHEETAH, hidden_sizes=(64, 64)),
    "a2c-pong": dict(agent="a2c", env=PONG, num_envs=16, unroll_length=5),
    **{
        f"{agent}-pong": dict(agent=agent, env=PONG, num_envs=16, unroll_length=20)
        for agent in ("a3c", "impala")
    },
    "ppo-pong": dict(_PPO, env=PONG),
    "dqn-pong": dict(_DQN, env=PONG, unroll_length=4, batch_size=32, replay_capacity=20_000),
    "unreal": dict(agent="unreal", env="lite/Maze-v0", num_envs=8, unroll_length=20),
}
WORKLOADS |= {
    f"{name}-lite": WORKLOADS[name] | {"env": "lite/CartPole-v1"} for name in ("ppo", "dqn")
}


class Stopwatch:
    """Is told the step count between unrolls. Once learning is under way, it times a turn for each
    line on standard input, and holds the process still in between."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._learning_since: float | None = None
        self._start: tuple[float, int] | None = None
        self._first_step: float | None = None

    def stepped(self) -> None:
        self._first_step = self._first_step or time.time()

    def done(self, steps: int, learning: bool) -> bool:
        now = time.time()
        if self._start:
            if now < self._start[0] + self._seconds:
                return False
            report(speed=(steps - self._start[1]) / (now - self._start[0]))
        elif self._learning_since and now > self._learning_since + 1:
            report(first_step=self._first_step)
        else:
            self._learning_since = self._learning_since or (now if learning else None)
            return False
        finished = not sys.stdin.readline()
        self._start = time.time(), steps
        return finished


def report(**result: Any) -> None:
    print("RESULT", json.dumps(result), flush=True)
