"""One timed run of this library: `python -m benchmarks.ours speed NAME SECONDS [OPTIONS]`."""

import json
import sys
import tempfile
from typing import Any

import gymnasium

import tfagents_lite
from benchmarks.workloads import WORKLOADS, Stopwatch


def speed(name: str, seconds: float, logdir: str, options: dict[str, Any]) -> None:
    """Through the public interface, with its logging, and with default execution flags."""
    watch, way = Stopwatch(seconds), options.pop("way", "command")
    if options.pop("configure", True):
        # Keras parts start TensorFlow, so an agent would be too late to choose what commands do.
        tfagents_lite.configure(threads=None if way == "command" else 1)
    plain = dict(preset="none", total_steps=10**9, eval_episodes=0, checkpoint_every=0)
    options = plain | {"precision": "float32"} | WORKLOADS[name] | options  # As the peers have it.
    if way != "command":
        return _held(watch, way, options)
    for progress in tfagents_lite.training(logdir=logdir, **options):
        watch.stepped()
        if watch.done(progress.steps, progress.updates > 0):
            break


def _held(watch: Stopwatch, way: str, options: dict[str, Any]) -> None:
    """With an agent object: by `fit`, by `fit` with Keras parts, or by `act` and `observe`."""
    from tfagents_lite.core.lazy import keras

    name, env = options.pop("agent"), options.pop("env")
    if way == "keras":
        activation = "tanh" if name == "ppo" else "relu"
        layers = [keras.layers.Dense(size, activation) for size in options["hidden_sizes"]]
        options |= dict(network=keras.Sequential(layers), optimizer=keras.optimizers.Adam(3e-4))
    agent = getattr(tfagents_lite.agents, name.upper())(env, **options)

    def check(*_: Any) -> bool:
        watch.stepped()
        agent.model.stop_training = watch.done(agent.steps, agent.updates > 0)
        return agent.model.stop_training

    if way != "by hand":
        period = {"ppo": 10_240, "dqn": 1_000}[name] * (10 if env.startswith("lite/") else 1)
        agent.fit(
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=check)],
            log_every=period,
            verbose=0,
        )
        return
    simulator, ended, observation = gymnasium.make(env), True, None
    while not check():
        for _ in range(200):
            observation = simulator.reset()[0] if ended else observation
            observation, *rest = simulator.step(agent.act(observation))
            agent.observe(observation, *rest)
            ended = rest[1] or rest[2]


if __name__ == "__main__":
    # `benchmarks.speed --against` gives the same words to earlier commits, which need the first.
    _, name, seconds, *rest = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        speed(name, float(seconds), folder, json.loads(rest[0]) if rest else {})
