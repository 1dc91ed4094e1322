"""Trains a peer with the RL Baselines3 Zoo's settings, in the peer's own environment.

    python -m benchmarks.zoo sb3|sbx AGENT ENV SEED STEPS_BETWEEN_EVALUATIONS EPISODES FILE

Each evaluation adds a line to FILE, in the form of a run's `metrics.jsonl`. The settings are those
of rl_zoo3 2.9.2, which SBX's README also tells its users to take. It lists the MuJoCo tasks as v4.
TQC and CrossQ are for SBX only.
"""

import importlib
import json
import sys
from typing import Any

from benchmarks.workloads import CARTPOLE, CHEETAH, HOPPER, LANDER, PENDULUM

# fmt: off
_WIDE = dict(net_arch=[256, 256])
_MUJOCO_PPO = dict(
    steps=10**6, normalize=True, n_steps=512,
    policy_kwargs=dict(log_std_init=-2, ortho_init=False, activation_fn="relu",
                       net_arch=dict(pi=[256, 256], vf=[256, 256])))
_MUJOCO = dict(steps=10**6, learning_starts=10_000)
SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", CARTPOLE): dict(
        envs=8, steps=100_000, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left),
    ("ppo", LANDER): dict(
        envs=16, steps=10**6, n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999,
        n_epochs=4, ent_coef=0.01),
    ("ppo", PENDULUM): dict(
        envs=4, steps=100_000, n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True,
        sde_sample_freq=4),
    ("ppo", HOPPER): dict(
        _MUJOCO_PPO, batch_size=32, gamma=0.999, learning_rate=9.80828e-05, ent_coef=0.00229519,
        n_epochs=5, gae_lambda=0.99, max_grad_norm=0.7, vf_coef=0.835671),
    ("ppo", CHEETAH): dict(
        _MUJOCO_PPO, batch_size=64, gamma=0.98, learning_rate=2.0633e-05, ent_coef=0.000401762,
        clip_range=0.1, n_epochs=20, gae_lambda=0.92, max_grad_norm=0.8, vf_coef=0.58096),
    ("dqn", CARTPOLE): dict(
        steps=50_000, learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
        learning_starts=1000, target_update_interval=10, train_freq=256, gradient_steps=128,
        exploration_fraction=0.16, exploration_final_eps=0.04, policy_kwargs=_WIDE),
    ("dqn", LANDER): dict(
        steps=100_000, learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0,
        target_update_interval=250, train_freq=4, gradient_steps=-1, exploration_fraction=0.12,
        exploration_final_eps=0.1, policy_kwargs=_WIDE),
    ("sac", PENDULUM): dict(steps=20_000, learning_rate=1e-3),
    ("tqc", PENDULUM): dict(steps=20_000, learning_rate=1e-3),
    ("crossq", PENDULUM): dict(steps=20_000, policy_delay=2, policy_kwargs=_WIDE),
    ("sac", HOPPER): _MUJOCO,
    ("sac", CHEETAH): _MUJOCO,
}
# fmt: on


def _envs(env: str, count: int, seed: int) -> Any:
    """Like the Zoo's, these have no render mode, in which LunarLander would be slower."""
    from stable_baselines3.common import env_util

    return env_util.make_vec_env(env, count, seed, env_kwargs={"render_mode": None})


def _model(library: str, agent: str, env: str, seed: int) -> tuple[Any, int]:
    """Returns the peer's model, and the Zoo's budget of steps for it."""
    from stable_baselines3.common import vec_env

    options = dict(SETTINGS[agent, env])
    steps, envs = options.pop("steps"), _envs(env, options.pop("envs", 1), seed)
    if options.pop("normalize", False):
        envs = vec_env.VecNormalize(envs, gamma=options["gamma"])
    policy = dict(options.pop("policy_kwargs", {}))
    if "activation_fn" in policy:
        layers = importlib.import_module("torch.nn" if library == "sb3" else "flax.linen")
        policy["activation_fn"] = layers.ReLU if library == "sb3" else layers.relu
    module = importlib.import_module("stable_baselines3" if library == "sb3" else library)
    cls = next(
        value for name, value in vars(module).items() if name.lower() == agent and callable(value)
    )
    return cls("MlpPolicy", envs, seed=seed, policy_kwargs=policy, **options), steps


def train(
    library: str, agent: str, env: str, seed: int, period: int, episodes: int, path: str
) -> None:
    """Evaluation plays its episodes side by side, which is the quickest way that the peers have."""
    from stable_baselines3.common import callbacks, vec_env

    model, steps = _model(library, agent, env, seed)
    fresh = _envs(env, episodes, 10**6 + seed)
    if model.get_vec_normalize_env():
        fresh = vec_env.VecNormalize(fresh, training=False, norm_reward=False)

    class Record(callbacks.BaseCallback):
        def _on_step(self) -> bool:
            row = {"step": model.num_timesteps, "eval/return": float(check.last_mean_reward)}
            with open(path, "a") as file:
                print(json.dumps(row), file=file)
            return True

    check = callbacks.EvalCallback(
        fresh, None, Record(), episodes, period // model.n_envs, verbose=0
    )
    model.learn(steps, check)


if __name__ == "__main__":
    train(*sys.argv[1:4], *map(int, sys.argv[4:7]), sys.argv[7])
