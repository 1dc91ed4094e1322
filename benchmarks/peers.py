"""One timed run of a peer, in the peer's own environment.

python -m benchmarks.peers NAME SECONDS sb3|sbx|rejax
"""

import importlib
import sys
from typing import Any

from benchmarks.workloads import PONG, WORKLOADS, Stopwatch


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


if __name__ == "__main__":
    name, number, peer = sys.argv[1:]
    if peer == "rejax":
        rejax_speed(WORKLOADS[name], float(number))
    else:
        baselines_speed(
            {"sb3": "stable_baselines3", "sbx": "sbx"}[peer], WORKLOADS[name], float(number)
        )
