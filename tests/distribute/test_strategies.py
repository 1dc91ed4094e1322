import json
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from tests.distribute import replica_script
from tests.helpers import ROOT, assert_same, launch, logged, resolve, saved, slow, train, wait_for
from tfagents_lite import UsageError
from tfagents_lite.distribute import launcher, strategies
from tfagents_lite.saving import checkpoint


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["mirrored", "multi_worker"])
@pytest.mark.cases_in_ci("mirrored")
def test_two_replicas_match_one_device_with_the_doubled_batch(strategy, tmp_path):
    clusters = launcher.local_cluster(2) if strategy == "multi_worker" else ["{}"]
    script = [sys.executable, "-m", "tests.distribute.replica_script", strategy]
    processes = [
        subprocess.Popen(
            [*script, tmp_path / f"{i}.npz"], cwd=ROOT, env=os.environ | {"TF_CONFIG": cluster}
        )
        for i, cluster in enumerate(clusters)
    ]
    try:
        expected, valid = replica_script.trained()
        assert [process.wait(300) for process in processes] == [0] * len(clusters)
    finally:
        for process in processes:
            process.kill()
    assert expected["norm"] > 2 * replica_script.OPTIONS["max_grad_norm"], "clipping is active"
    assert valid[:2].sum() != valid[2:].sum(), "the replicas have unequal numbers of valid rows"
    for i in range(len(clusters)):
        assert_same(dict(np.load(tmp_path / f"{i}.npz")), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_a_cluster_survives_a_killed_worker_a_signal_and_a_new_size(tmp_path):
    words = [
        "train_dqn",
        "--env=CartPole-v1",
        f"--logdir={tmp_path}",
        "--total_steps=1e6",
        "--prioritized",
    ]
    words += [
        "--checkpoint_every=1200",
        "--log_every=300",
        "--eval_episodes=0",
        "--normalize_observations",
        "--compile=graph",
    ]

    def disturb(number, victim):
        """Signals one worker once it is past a new checkpoint."""
        before = logged(tmp_path)[-1]["step"] if (tmp_path / "metrics.jsonl").exists() else 0
        process = launch(*words, "--strategy=multi_worker", "--num_workers=2")
        wait_for(
            lambda: any(
                int(p.name[5:]) > before for p in tmp_path.glob("checkpoints/worker-1/step-*")
            ),
            process,
        )
        family = psutil.Process(process.pid).children(recursive=True)
        [p for p in family if "spawn_main" in " ".join(p.cmdline())][victim].send_signal(number)
        _, errors = process.communicate(timeout=60)
        _, alive = psutil.wait_procs(family, timeout=10)
        assert not [p for p in alive if p.status() != psutil.STATUS_ZOMBIE]
        return process.returncode, errors

    code, errors = disturb(signal.SIGKILL, 1)
    assert (code, "A worker died" in errors) == (1, True)
    code, errors = disturb(signal.SIGTERM, 1)
    assert (code, "The same command resumes it" in errors) == (143, True)
    chief, step = saved(tmp_path), int(saved(tmp_path)["steps"])
    other = checkpoint.read(tmp_path / "checkpoints" / "worker-1" / f"step-{step}").tensors
    assert_same(
        *(
            {k: v for k, v in side.items() if k.startswith(("weights", "optimizer"))}
            for side in (chief, other)
        )
    )
    assert chief["local/key"] != other["local/key"]

    alone = train("dqn", None, tmp_path, total_steps=step + 100)
    assert alone.summary["resumed_from_step"] == step
    assert alone.summary["updates"] == chief["optimizer/main/count"], "replay warms up again"
    assert len({row["step"] for row in logged(tmp_path)}) == len(logged(tmp_path))


@pytest.mark.thorough
def test_workers_on_separate_disks_resume_and_name_a_differing_flag(tmp_path):
    def run(*flags):
        words = ["train_a2c", "--env=CartPole-v1", "--strategy=multi_worker", "--eval_episodes=0"]
        words += ["--trusted_network"]
        environments = [os.environ | {"TF_CONFIG": c} for c in launcher.local_cluster(2)]
        pair = [
            launch(*words, f"--logdir={tmp_path / str(i)}", flag, env=environments[i])
            for i, flag in enumerate(flags)
        ]
        try:
            return [(process.communicate(timeout=300)[1], process.returncode) for process in pair]
        finally:
            for process in pair:
                process.kill()

    assert [code for _, code in run(*["--total_steps=200"] * 2)] == [0, 0]
    said, codes = zip(*run("--total_steps=12000", "--total_steps=13000"), strict=True)
    assert codes == (2, 2)
    assert said[1].endswith("The chief has --total_steps=12000. Give all the same flags.\n")
    said, codes = zip(*run(*["--total_steps=12000"] * 2), strict=True)
    assert codes == (0, 0)
    assert "Resuming" in said[0] and "afresh" not in said[0]


@pytest.mark.parametrize(
    ("described", "place"),
    [
        ({"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}}, (1, 2)),
        (
            {
                "cluster": {"worker": ["a:1"], "chief": ["b:1"]},
                "task": {"type": "worker", "index": 0},
            },
            (1, 2),
        ),
        (
            {"cluster": {"worker": ["a:1"], "ps": ["b:1"]}, "task": {"type": "worker", "index": 0}},
            None,
        ),
        ({"cluster": {"worker": ["a:1"]}}, None),
    ],
)
def test_tf_config(described, place, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps(described))
    config = resolve("ppo", "CartPole-v1", strategy="multi_worker", trusted_network=True)[0].config
    if place:
        assert strategies.place(config) == place
    else:
        with pytest.raises(UsageError, match="TF_CONFIG cannot be used"):
            strategies.place(config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "flags", "metric"),
    [
        slow("mpc", ["--env=Pendulum-v1", "--horizon=2", "--candidates=6"], "loss/value"),
        ("ppo", ["--env=tests.engine.test_curiosity:Corridor"], "curiosity/embedding_error"),
    ],
)
def test_the_planner_and_the_bonus_train_on_two_devices(agent, flags, metric, tmp_path):
    steps = 400 if agent == "mpc" else 8_000  # The bonus starts after 4,096.
    flags = [*flags, f"--total_steps={steps}", f"--logdir={tmp_path}", "--eval_episodes=0"]
    process = launch(f"train_{agent}", *flags, "--strategy=mirrored", "--num_workers=2")
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert logged(tmp_path)[-1][metric] > 0
