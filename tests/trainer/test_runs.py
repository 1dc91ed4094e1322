"""A run's folder, and what happens to it when things go wrong."""

import errno
import json
import random
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfagents_lite
from tests import toys
from tests.helpers import TINY, assert_same, charted, logged, saved, train
from tfagents_lite import TrainingError, UsageError
from tfagents_lite.core.errors import Aborted
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.evaluation.evaluator import Evaluator
from tfagents_lite.saving import checkpoint, files
from tfagents_lite.saving.folder import RunFolder

QUICK = dict(num_envs=2, unroll_length=4, hidden_sizes=(4,), eval_episodes=0, compile="graph")
DQN = dict(
    QUICK,
    total_steps=300,
    warmup_steps=20,
    batch_size=4,
    checkpoint_every=100,
    log_every=50,
    eval_episodes=2,
    eval_every=100,
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train("dqn", "tests.toys:Counter", tmp_path_factory.mktemp("dqn"), **DQN)


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original.logdir, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_run_folder(original):
    config = json.loads((original.logdir / "config.json").read_text())
    assert (config["format_version"], config["agent"], config["n_step"]) == (2, "dqn", 3)
    assert "tensorflow" in config["versions"]
    assert original.summary.keys() >= {"steps", "updates", "seconds", "steps_per_second"}
    assert (original.summary["eval_mean_return"], original.summary["resumed_from_step"]) == (6, 0)
    rows = logged(original)
    assert {(row["episode/return"], row["episode/length"]) for row in rows} == {(6, 3)}
    assert rows[-1].keys() >= {"info/depth", "train/q", "train/td_error", "train/epsilon"}
    assert rows[-1]["step"] == 300, "joining rows are not steps"
    assert rows[0]["train/epsilon"] > rows[-1]["train/epsilon"]
    assert sorted(path.name for path in (original.logdir / "checkpoints").iterdir()) == [
        "best-300",
        "step-204",
        "step-300",
    ]


def test_tensorboard_has_everything(maze_run):
    events = EventAccumulator(str(maze_run.logdir)).Reload()
    tags = {kind: set() for kind in ("scalars", "images", "text")} | {
        "graph": events.Tags()["graph"]
    }
    for tag in events.Tags()["tensors"]:
        tags[events.SummaryMetadata(tag).plugin_data.plugin_name].add(tag)
    losses = ("total", "policy", "value", "pixel_control", "value_replay", "reward_prediction")
    assert set(tags["scalars"]) >= {
        *(f"loss/{name}" for name in losses), "episode/return", "episode/length", "eval/return",
        "train/entropy", "train/gradient_norm", "train/learning_rate", "speed/steps_per_second",
    }  # fmt: skip
    assert set(tags["images"]) == {"eval/episode", "pixel_control/frame_change_q"}
    assert charted(maze_run.logdir, "eval/episode")[0][1][2].startswith(b"GIF")
    assert b'    env = "lite/Maze-v0"' in events.Tensors("settings")[0].tensor_proto.string_val[0]
    assert tags["graph"]
    assert list(maze_run.logdir.glob("plugins/profile/*/*.xplane.pb"))


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("c51", {}, "a run of dqn, not c51"),
        ("dqn", {"env": "CartPole-v1"}, '--env="tests.toys:Counter", not "CartPole-v1"'),
        ("dqn", {"hidden_sizes": "8,8"}, r"--hidden_sizes=\[4\], not \[8, 8\]"),
        ("dqn", {"network": "tests.toys:dropout_torso"}, "--network"),
    ],
)
def test_another_run_cannot_take_the_folder(original, agent, options, message):
    before = contents(original.logdir)
    with pytest.raises(UsageError, match=message):
        tfagents_lite.train(agent, logdir=original, **options)
    assert contents(original.logdir) == before


@pytest.mark.parametrize("in_a_run", [False, True])
@pytest.mark.parametrize(
    "theirs", ["checkpoints/best-100/model.pt", "checkpoints/step-7/model.pt", "checkpoints/best-1"]
)
def test_someone_elses_checkpoint_is_refused_and_kept(theirs, in_a_run, copy, tmp_path):
    folder = copy if in_a_run else tmp_path / "theirs"
    (folder / theirs).parent.mkdir(parents=True, exist_ok=True)
    (folder / theirs).write_text("weeks of work")
    before = contents(folder)
    with pytest.raises(UsageError, match=r"holds checkpoints.(best|step)-\d+, which is not"):
        train("dqn", "tests.toys:Counter", folder, **DQN | {"total_steps": 400})
    assert contents(folder) == before


@pytest.mark.slow
def test_only_what_a_run_wrote_is_deleted(copy, tmp_path):
    theirs = ["checkpoints/step-204/notes.txt", "checkpoints/best-300/.DS_Store", ".partial-1-a"]
    for name in theirs:
        (copy / name).write_text("mine")
    train("dqn", None, copy, total_steps=400)
    assert not (copy / "checkpoints" / "step-204").exists()
    assert list(contents(copy).values()).count(b"mine") == len(theirs)
    with pytest.raises(TrainingError, match="Cannot write"):
        files.write_bytes(copy / "checkpoints", b"a file where a folder is")
    assert checkpoint.listed(copy / "checkpoints", "step")
    (tmp_path / "empty").mkdir()
    with RunFolder(tmp_path / "empty").claimed():
        pass
    assert list((tmp_path / "empty").iterdir()) == []


def test_a_live_run_keeps_others_out(copy):
    with RunFolder(copy).claimed(), pytest.raises(UsageError, match="in use by a live run"):
        train("dqn", None, copy)


@pytest.mark.slow
def test_a_finished_run_stays_finished_and_a_larger_total_continues(original, copy):
    assert train("dqn", None, copy, gamma=0.5).summary == original.summary
    assert (copy / "config.json").read_text() == (original.logdir / "config.json").read_text()
    longer = train("dqn", None, copy, total_steps=400)
    assert (longer.summary["resumed_from_step"], longer.export.name) == (300, "2")
    assert logged(copy)[-1]["step"] >= 400
    assert logged(copy)[-1]["train/learning_rate"] > 0, "schedules are worked out for the new total"


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["variables.data-00000-of-00001", "arrays.npz"])
def test_a_truncated_checkpoint_falls_back_to_the_one_before(original, copy, victim, caplog):
    path = copy / "checkpoints" / "step-300" / victim
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (copy / "checkpoints" / ".partial-1-step-400").mkdir()
    train("dqn", None, copy)
    assert "step-300 is damaged" in caplog.text
    assert_same(saved(copy), saved(original))
    assert [row["step"] for row in logged(copy)] == [row["step"] for row in logged(original)]
    steps = [step for step, _ in charted(copy, "episode/return")]
    assert steps == [row["step"] for row in logged(original)]
    assert not list(copy.rglob(".partial*"))


@pytest.mark.parametrize("deleted", [False, True])
def test_a_run_with_no_readable_checkpoint_is_not_started_over(copy, deleted):
    for path in copy.glob("checkpoints/step-*/state.json"):
        path.write_text("")
    if deleted:
        shutil.rmtree(copy / "checkpoints")
    before = contents(copy)
    with pytest.raises(UsageError, match="No checkpoint"):
        train("dqn", None, copy)
    assert contents(copy) == before


@pytest.mark.slow
def test_a_full_disk_loses_nothing(original, copy, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array", full)
        with pytest.raises(TrainingError, match=r"No space left.*same command"):
            train("dqn", None, copy, total_steps=500)
    assert_same(saved(copy), saved(original))
    assert train("dqn", None, copy, total_steps=500).summary["resumed_from_step"] == 300
    assert len({row["step"] for row in logged(copy)}) == len(logged(copy))


@pytest.mark.slow
def test_replay_can_be_left_out_and_unseedable_envs_start_afresh(tmp_path, caplog):
    options = DQN | dict(checkpoint_replay=False, prioritized=True, eval_episodes=0)
    first = train("dqn", "tests.toys:Unseedable", tmp_path, **options)
    assert not any(
        "replay" in name for path in tmp_path.rglob("*.npz") for name in np.load(path).files
    )
    second = train("dqn", None, tmp_path, total_steps=600)
    assert second.summary["updates"] > first.summary["updates"]
    assert "fills up again" in caplog.text
    assert "new episodes start" in caplog.text
    assert {row["episode/length"] for row in logged(tmp_path) if "episode/length" in row} == {50}


def test_init_from_takes_the_weights_and_nothing_else(original, tmp_path):
    run = train(
        "dqn",
        "tests.toys:Counter",
        tmp_path,
        init_from=original,
        seed=9,
        **DQN | {"total_steps": 0},
    )
    ours, theirs = saved(run), saved(original)
    assert (ours["weights/network/q/0"] == theirs["weights/network/q/0"]).all()
    assert (ours["weights/target/q/0"] == theirs["weights/network/q/0"]).all()
    assert ours["steps"] == ours["optimizer/main/count"] == 0
    for change, message in [({"dueling": False}, "also have"), ({"activation": "elu"}, "=relu")]:
        with pytest.raises(UsageError, match=message):
            train(
                "dqn", "tests.toys:Counter", tmp_path / "other", init_from=original, **DQN | change
            )


@pytest.mark.slow
def test_replay_never_joins_an_abandoned_episode_to_the_next(tmp_path):
    options = DQN | dict(total_steps=40, eval_episodes=0, eager=True, warmup_steps=999)
    train("dqn", "tests.toys:Unseedable", tmp_path, **options)
    train("dqn", None, tmp_path, total_steps=41, eager=True)
    signals = np.load(tmp_path / "checkpoints/step-46/arrays.npz")["replay@0/signals/0"]
    _, first, last, _ = signals.reshape(-1, 2, 4).T
    assert first.sum() == 2
    assert (first[:, 1:] == last[:, :-1]).all()


def test_training_leaves_the_callers_random_numbers_alone(tmp_path, monkeypatch):
    def draws():
        return np.random.random(), random.random()

    monkeypatch.chdir(tmp_path)
    options, runs, found = QUICK | dict(total_steps=0, eager=True, progress=False), set(), []
    seed_globally(5)
    expected = [draws(), draws()]
    seed_globally(5)
    for _ in range(2):
        runs.add(tfagents_lite.train("a2c", lambda: toys.Toy(), **options).logdir)
        found.append(draws())
    assert found == expected
    assert len(set(found)) == len(runs) == 2


@pytest.mark.slow
def test_an_interrupted_evaluation_is_made_up_for(original, tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise Aborted

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train("dqn", "tests.toys:Counter", tmp_path, **DQN)
    train("dqn", None, tmp_path)
    assert_same(saved(tmp_path), saved(original))
    ours, theirs = (
        [r["step"] for r in logged(run) if "eval/return" in r] for run in (tmp_path, original)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("env", "fault", "message"),
    [
        (
            "Faulty",
            "nan",
            "Faulty stopped the run after step 96: env 0, at step 50 .* NaN or infinite reward",
        ),
        ("Faulty", "raise", "env 0, at step 50 .* KeyError"),
        ("Faulty", "shape", r"at step 50 .* shape \(2,\); its space says \(1,\)"),
        ("Faulty", "huge", r"Faulty diverged by step 1[0-2].*rewards came to 1e\+30"),
        ("CompiledFault", None, "near step 99: env 0 gave a NaN"),
    ],
)
def test_a_fault_stops_the_run_and_leaves_a_finite_checkpoint(env, fault, message, tmp_path):
    options = QUICK | dict(
        env_kwargs={"fault": fault} if fault else {}, preset="none", checkpoint_every=40
    )
    with pytest.raises(TrainingError, match=message) as caught:
        train("a2c", f"tests.toys:{env}", tmp_path, **options)
    assert saved(tmp_path)["steps"] == 80
    assert all(np.isfinite(tensor).all() for tensor in saved(tmp_path).values())
    assert fault != "raise" or isinstance(caught.value.__cause__, KeyError)


def test_an_old_style_step_is_named(tmp_path):
    with pytest.raises(UsageError, match="old Gym API"):
        train("a2c", "tests.toys:OldStep", tmp_path, **QUICK)


def test_leaving_the_generator_ends_the_run_with_an_export(tmp_path):
    options = dict(QUICK, logdir=tmp_path, log_every=16, eager=True)
    for progress in tfagents_lite.training("a2c", lambda: toys.Counter(), **options):
        if progress.steps > 20:
            break
    assert json.loads((tmp_path / "summary.json").read_text())["steps"] == progress.steps
    assert tfagents_lite.evaluate(tmp_path, lambda: toys.Counter(), episodes=1).returns == (6,)
    with pytest.raises(UsageError, match="Pass it again as env="):
        tfagents_lite.evaluate(tmp_path)


@pytest.mark.slow
def test_the_best_weights_are_exported_and_a_good_return_stops_the_run(tmp_path, monkeypatch):
    scores = iter([10.0, 50.0, 20.0, 40.0, 50.0, 90.0, 70.0])
    result = Evaluation
    monkeypatch.setattr(
        "tfagents_lite.evaluation.evaluator.Evaluator.__call__",
        lambda *_, **__: result((next(scores),), (1,)),
    )
    options = QUICK | dict(eval_episodes=1, eval_every=60, total_steps=180)
    run = train("a2c", "tests.toys:Counter", tmp_path, **options)
    assert run.summary["eval_mean_return"] == 40  # On episodes that did not choose them.
    assert json.loads((run.export / "assets.extra/tfagents_lite.json").read_text())["step"] == 120
    assert list(checkpoint.listed(tmp_path / "checkpoints", "best")) == [120]
    assert (
        train("a2c", None, tmp_path, total_steps=10_000, stop_at_return=80).summary["steps"] == 240
    )


@pytest.mark.thorough
def test_a_users_torso_with_dropout_resumes_exactly(tmp_path):
    options = QUICK | dict(
        network="tests.toys:dropout_torso", anneal_learning_rate=False, compile="auto"
    )
    whole = train("a2c", "CartPole-v1", tmp_path / "whole", total_steps=200, **options)
    train("a2c", "CartPole-v1", tmp_path / "halves", total_steps=100, **options)
    assert_same(saved(train("a2c", None, tmp_path / "halves", total_steps=200)), saved(whole))
    assert saved(whole)["weights/network/torso/0"].shape == (4, 7)


def test_an_unfinished_run_that_lost_its_checkpoints_keeps_its_logs(original, copy, caplog):
    shutil.rmtree(copy / "checkpoints")
    (copy / "summary.json").unlink()
    train("dqn", None, copy, total_steps=4, eager=True, eval_episodes=0)
    (kept,) = copy.glob("earlier-logs-*")
    assert logged(kept) == logged(original) and charted(kept, "episode/return")
    assert str(kept) in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"), [("runs\\ppo", "a backslash"), ("caf\udce9", "not UTF-8")]
)
def test_a_folder_that_tensorflow_cannot_read_is_refused_at_once(name, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        train("a2c", "tests.toys:Toy", tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_link_to_an_empty_folder_is_a_run_folder(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    with pytest.raises(UsageError, match="old Gym API"):
        train("a2c", "tests.toys:OldStep", tmp_path / "link", **TINY | {"checkpoint_every": 0})
    train("a2c", None, tmp_path / "link", total_steps=0, eager=True)
    assert (tmp_path / "disk/export/1/saved_model.pb").exists()


def test_a_config_without_spaces_is_named(copy):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if k != "spaces"})
    )
    for opening in (tfagents_lite.evaluate, tfagents_lite.export, tfagents_lite.load):
        with pytest.raises(UsageError, match="lacks a whole entry for the env's spaces"):
            opening(copy)


def test_init_from_another_agents_run_says_so(original, tmp_path):
    with pytest.raises(UsageError, match="is a run of dqn, whose networks are not those of a2c"):
        train("a2c", "tests.toys:Counter", tmp_path, init_from=original, **TINY)
