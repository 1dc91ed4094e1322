"""One timed run of a peer, in the peer's own environment.

python -m benchmarks.peers speed|solve NAME NUMBER sb3|sbx|rejax
"""

import importlib
import sys
import threading
import time
from typing import Any

from benchmarks.workloads import (
    PATIENCE,
    PONG,
    SOLVING,
    SOLVING_EPISODES,
    WORKLOADS,
    Stopwatch,
    report,
)

# The RL Baselines3 Zoo's tuned settings, and how many steps it gives each.
ZOO: dict[str, dict[str, Any]] = {
    "ppo": dict(
        envs=8, steps=100_000, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left,
    ),
    "dqn": dict(
        envs=1, steps=50_000, learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
        learning_starts=1000, target_update_interval=10, train_freq=256, gradient_steps=128,
        exploration_fraction=0.16, exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
    ),
    "sac": dict(envs=1, steps=20_000, learning_rate=1e-3),
}  # fmt: skip


def _envs(name: str, count: int) -> Any:
    from stable_baselines3.common import env_util, vec_env

    if name != PONG:
        return env_util.make_vec_env(name, count)
    importlib.import_module("ale_py")
    return vec_env.VecFrameStack(env_util.make_atari_env(name, count), 4)


def baselines_speed(library: str, w: dict[str, Any], seconds: float) -> None:
    from stable_baselines3.common.callbacks import BaseCallback

    watch = Stopwatch(seconds)

    class Timer(BaseCallback):
        going = True

        def _on_rollout_start(self) -> None:
            self.going = not watch.done(
                self.num_timesteps, self.num_timesteps > w.get("warmup_steps", 0)
            )

        def _on_step(self) -> bool:
            watch.stepped()
            return self.going

    options = {"batch_size": w["batch_size"]} if "batch_size" in w else {}
    if "hidden_sizes" in w:
        options["policy_kwargs"] = {"net_arch": list(w["hidden_sizes"])}
    if "replay_capacity" in w:
        options |= dict(buffer_size=w["replay_capacity"], learning_starts=w["warmup_steps"])
        options |= dict(train_freq=w["unroll_length"], gradient_steps=w["updates_per_unroll"])
    else:
        options |= {"n_steps": w["unroll_length"]} | (
            {"n_epochs": w["epochs"]} if "epochs" in w else {}
        )
    algorithm = getattr(importlib.import_module(library), w["agent"].upper())
    policy = "CnnPolicy" if w["env"] == PONG else "MlpPolicy"
    algorithm(policy, _envs(w["env"], w["num_envs"]), **options).learn(10**9, Timer())


def rejax_speed(w: dict[str, Any], seconds: float) -> None:
    """Rejax compiles a whole run, so short runs are timed one after another, without evaluation."""
    import jax
    import rejax

    rollout = w["num_envs"] * w["unroll_length"]
    steps = 100 * rollout
    algorithm = rejax.PPO.create(
        env="CartPole-v1", total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True,
        num_envs=w["num_envs"], num_steps=w["unroll_length"], num_epochs=w["epochs"],
        num_minibatches=rollout // w["batch_size"],
        agent_kwargs={"hidden_layer_sizes": w["hidden_sizes"], "activation": "tanh"},
    )  # fmt: skip
    train = (
        jax.jit(algorithm.replace(eval_callback=lambda *_: ()).train)
        .lower(jax.random.PRNGKey(0))
        .compile()
    )
    watch, runs = Stopwatch(seconds), 0
    watch.stepped()
    while not watch.done(runs * steps, runs > 0):
        jax.block_until_ready(train(jax.random.PRNGKey(runs)))
        runs += 1


def solve(agent: str, seed: int) -> None:
    import stable_baselines3
    from stable_baselines3.common import callbacks

    env, goal, period = SOLVING[agent]
    options = dict(ZOO[agent])
    envs, steps = options.pop("envs"), options.pop("steps")
    model = getattr(stable_baselines3, agent.upper())(
        "MlpPolicy", _envs(env, envs), seed=seed, **options
    )
    stop = callbacks.StopTrainingOnRewardThreshold(goal)
    check = callbacks.EvalCallback(
        _envs(env, SOLVING_EPISODES), stop, None, SOLVING_EPISODES, period // envs, verbose=0
    )
    model.learn(steps, check)
    report(
        solved=time.time() if check.best_mean_reward >= goal else None, steps=model.num_timesteps
    )


if __name__ == "__main__":
    task, name, number, peer = sys.argv[1:]
    if task == "solve":
        threading.Timer(PATIENCE, lambda: report(solved=None)).start()
        solve(name, int(number))
    elif peer == "rejax":
        rejax_speed(WORKLOADS[name], float(number))
    else:
        baselines_speed(
            {"sb3": "stable_baselines3", "sbx": "sbx"}[peer], WORKLOADS[name], float(number)
        )
