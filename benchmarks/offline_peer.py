"""d3rlpy, in a process and an environment of its own, as a policy that can be called.

It gets our agent's training episodes, layer sizes, batch size, number of updates, learning rate and
target rate, with its own scalers for observations, actions and rewards. All else is its default.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np


def _flat(observation: Any, rows: int) -> Any:
    parts = (
        [x for _, x in sorted(observation.items())]
        if isinstance(observation, dict)
        else [observation]
    )
    return np.hstack([np.reshape(x, (rows, -1)) for x in parts], dtype=np.float32)


class D3rlpy:
    def __init__(self, python: str, agent: Any, updates: int) -> None:
        steps = agent._trainer.job.dataset_parts()[0].stream
        self._actions, self._folder = agent.spaces.actions, tempfile.TemporaryDirectory()
        seen = _flat(steps.observation, len(steps.first))
        np.savez(
            path := Path(self._folder.name, "steps.npz"), **steps._asdict() | {"observation": seen}
        )
        names = ("hidden_sizes", "batch_size", "learning_rate", "target_rate", "seed")
        settings = {name: vars(agent.config).get(name) for name in names}
        settings["updates"] = updates
        words = [python, __file__, type(agent).__name__, str(path), json.dumps(settings)]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process: Any = subprocess.Popen(words, cwd=self._folder.name, **pipes)
        self.speed = json.loads(self._process.stdout.readline())

    def __call__(self, observation: Any) -> Any:
        print(json.dumps(_flat(observation, 1).tolist()), file=self._process.stdin, flush=True)
        action = json.loads(self._process.stdout.readline())
        return (
            np.clip(action, self._actions.low, self._actions.high) if self._actions.low else action
        )

    def __enter__(self) -> "D3rlpy":
        return self

    def __exit__(self, *_: Any) -> None:
        self._process.communicate()
        self._folder.cleanup()


def _learner(name: str, discrete: bool, settings: dict[str, Any]) -> Any:
    from d3rlpy import algos, models, preprocessing

    torso = models.VectorEncoderFactory(settings["hidden_sizes"], use_layer_norm=True)
    rate, tau = settings["learning_rate"], settings["target_rate"]
    given = {"batch_size": settings["batch_size"]}
    given["observation_scaler"] = preprocessing.StandardObservationScaler()
    given |= {} if discrete else {"action_scaler": preprocessing.MinMaxActionScaler()}
    if name == "BC":
        config = algos.DiscreteBCConfig if discrete else algos.BCConfig
        return config(encoder_factory=torso, learning_rate=rate, **given).create()
    given["reward_scaler"] = preprocessing.StandardRewardScaler()
    if name == "CQL":
        given |= {"learning_rate": rate, "target_update_interval": round(1 / tau)}
        return algos.DiscreteCQLConfig(encoder_factory=torso, **given).create()
    for part in ("actor", "critic"):
        given |= {f"{part}_encoder_factory": torso, f"{part}_learning_rate": rate}
    if name == "TD3BC":
        return algos.TD3PlusBCConfig(tau=tau, **given).create()
    given["reward_scaler"] = preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
    return algos.IQLConfig(value_encoder_factory=torso, tau=tau, **given).create()


def _serve(name: str, path: str, settings: dict[str, Any]) -> None:
    answers, sys.stdout = sys.stdout, open("log.txt", "w")  # noqa: SIM115
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(settings["seed"])
    steps = dict(np.load(path))
    discrete = steps["action"].ndim == 1
    # Its rows hold what followed an observation, and a terminated episode has no last one.
    after = {k: np.roll(steps[k], -1, 0) for k in ("action", "reward", "terminal")}
    after["action"][steps["last"]] = steps["action"][steps["last"]]
    kept = ~steps["terminal"]
    data = d3rlpy.dataset.MDPDataset(
        steps["observation"][kept],
        *(after[k][kept] for k in ("action", "reward", "terminal")),
        timeouts=steps["last"][kept],
    )
    learner, updates = _learner(name, discrete, settings), settings["updates"]
    marks = []
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    learner.fit(
        data, updates, updates, callback=lambda *_: marks.append(time.process_time()), **quiet
    )
    print((len(marks) - 201) / (marks[-1] - marks[200]), file=answers, flush=True)
    for line in sys.stdin:
        action = learner.predict(np.array(json.loads(line), np.float32))[0]
        print(json.dumps(action.tolist()), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
