"""With a real MLflow store on disk, and W&B in its offline mode."""

import json
import os
import sys
import threading

import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import TINY, launch, logged, run_script, small, train, wait_for
from tfagents_lite.monitoring import trackers, tracking


class Recording:
    """A tracker whose server is down for the calls in `down`."""

    def __init__(self, project, subject, known):
        if arguments := subject.settings["env_kwargs"]:
            self.events.append(arguments)
        self.answering.wait()
        self.id, self.step = "only", max(self.steps, default=-1) if known else -1

    users_run = staticmethod(lambda: None)

    def log(self, rows):
        if next(self.calls) in self.down:
            raise ConnectionError("No answer")
        self.steps.extend(row["step"] for row in rows)

    def attach(self, export, name):
        self.events.append(name)

    def end(self, error):
        self.events.append(error and type(error).__name__)


@pytest.fixture
def record(monkeypatch):
    state = dict(steps=[], events=[], calls=iter(range(999)), down=(), answering=threading.Event())
    state["answering"].set()
    monkeypatch.setitem(trackers.BY_OPTION, "mlflow", kind := type("Own", (Recording,), state))
    return kind


def test_an_outage_and_steps_from_before_the_flag_are_sent_late(record, tmp_path, caplog):
    options = TINY | dict(log_every=8)
    train("a2c", "tests.toys:Toy", tmp_path, **options)
    record.down = (0,)
    train("a2c", "tests.toys:Toy", tmp_path, **options | dict(total_steps=48, mlflow="x"))
    assert record.steps == [row["step"] for row in logged(tmp_path)]
    assert record.events == ["export/2", None]
    assert caplog.text.count("--mlflow=x failed: No answer.") == 1


def test_training_and_saving_never_wait_for_a_tracker(record, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tracking, "PATIENCE", 0.2)
    record.answering.clear()
    run = train("a2c", "tests.toys:Toy", tmp_path, **TINY, mlflow="x")
    assert run.summary["steps"] >= 16 and not record.steps
    assert "has not received the whole run. The same command sends what it lacks" in caplog.text
    record.answering.set()


def test_a_tracker_that_is_down_at_launch_gets_the_run_later(record, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(record, "__init__", lambda *_: 1 / 0)
        run = train("a2c", "tests.toys:Toy", tmp_path, **TINY, mlflow="x")
    train("a2c", "tests.toys:Toy", tmp_path, **TINY, mlflow="x")
    assert record.steps == [row["step"] for row in logged(run)] != []


def test_a_tracker_is_given_no_text_of_the_envs(record, tmp_path):
    train(
        "a2c", "tests.toys:Counter", tmp_path, **TINY, mlflow="x", env_kwargs={"terminates": "yes"}
    )
    assert record.events[0] == {"terminates": "<text>"}


def test_a_callback_records_its_own_fit_and_how_that_ended(record):
    agent = small("A2C", log_every=8)
    first = agent.fit(16, callbacks=[tl.callbacks.MLflow()], verbose=0)
    agent.fit(16, verbose=0)
    fail = tl.callbacks.Callback()
    fail.on_train_begin = lambda logs: 1 / 0
    with pytest.raises(ZeroDivisionError):
        agent.fit(16, callbacks=[tl.callbacks.MLflow(), fail], verbose=0)
    assert record.steps == first.history["step"]
    assert record.events == [None, "ZeroDivisionError"]


def test_a_loaded_run_is_not_sent_anywhere_unasked(record, tmp_path):
    train("a2c", "tests.toys:Toy", tmp_path, **TINY, mlflow="x")
    sent = list(record.steps)
    tl.load(tmp_path, eager=True).fit(16, verbose=0)
    assert record.steps == sent != []


def test_a_missing_extra_is_named_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    agent = small("A2C")
    with pytest.raises(tl.UsageError, match=r"--wandb needs the wandb extra"):
        agent.fit(16, callbacks=[tl.callbacks.WandB()])
    assert agent.steps == 0


@pytest.mark.thorough
def test_a_killed_and_resumed_run_is_one_whole_run_in_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    client, run = mlflow.MlflowClient(), tmp_path / "run"
    experiment = client.create_experiment("poles", (tmp_path / "artifacts").as_uri())
    words = ["train_a2c", "--env=CartPole-v1", "--mlflow=poles", f"--logdir={run}"]
    words += ["--checkpoint_every=9000", "--log_every=500", "--eval_episodes=1", "--compile=graph"]
    process = launch(*words, "--total_steps=10000")
    wait_for(lambda: (run / "metrics.jsonl").exists() and len(logged(run)) > 3, process)
    process.kill()
    process.communicate()
    errors = (process := launch(*words)).communicate()[1]
    assert process.returncode == 0 and "failed" not in errors, errors

    (found,) = client.search_runs([experiment])
    points = client.get_metric_history(found.info.run_id, "updates")
    expected = [(row["step"], row["updates"]) for row in logged(run)]
    assert sorted((point.step, point.value) for point in points) == expected
    assert (found.info.status, found.data.params["env"]) == ("FINISHED", "CartPole-v1")
    trackers.MLflow(
        "poles", trackers.Subject("", {"total_steps": 12000}, None, None), found.info.run_id
    )
    data = client.get_run(found.info.run_id).data
    assert (data.params["total_steps"], data.tags["total_steps"]) == ("10000", "12000")
    export = client.download_artifacts(found.info.run_id, "export/1")
    assert tl.load_policy(export)([0.0] * 4) in (0, 1)


class OddNames(toys.Toy):
    def info(self):
        return {"/arm/torque": 1, "arm/torque": 2, "x" * 300: 3, "x" * 301: 4, "../up": 5}


@pytest.mark.slow
def test_mlflow_gets_every_name_in_info(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    client = mlflow.MlflowClient()
    experiment = client.create_experiment("arms", (tmp_path / "artifacts").as_uri())
    train("a2c", OddNames, tmp_path / "run", **TINY, mlflow="arms")
    (found,) = client.search_runs([experiment])
    infos = [x for name, x in found.data.metrics.items() if name.startswith("info/")]
    assert sorted(infos) == [1, 2, 3, 4, 5] and client.list_artifacts(found.info.run_id)


@pytest.mark.slow
def test_wandb_records_offline_under_one_id(tmp_path, monkeypatch):
    places = {f"WANDB_{x}_DIR": str(tmp_path / x) for x in ("CONFIG", "CACHE", "DATA")}
    quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    monkeypatch.setattr(os, "environ", os.environ | places | quiet)
    script = """
import sys, tfagents_lite as tl
from tests.helpers import small
remote = []
sys.addaudithook(lambda event, given: event == "socket.getaddrinfo" and remote.append(given))
agent = small("A2C", logdir="run", log_every=8, gamma=0.875)
for _ in range(2):
    agent.fit(16, callbacks=[tl.callbacks.WandB("counting")], verbose=0)
import wandb
with wandb.init(config={"seed": 77}) as own:
    small("A2C", seed=3).fit(8, callbacks=[tl.callbacks.WandB()], verbose=0)
    assert (own.config["seed"], own.config["tfagents_lite_seed"]) == (77, 3)
assert {host for host, *_ in remote} <= {"localhost", "127.0.0.1"}
"""
    done = run_script(script, tmp_path)
    assert done.returncode == 0 and "failed" not in done.stderr, done.stderr
    (name,) = json.loads((tmp_path / "run/trackers.json").read_text())["ids"].values()
    newest = max(tmp_path.glob(f"run/wandb/offline-run-*/run-{name}.wandb")).read_bytes()
    assert all(word in newest for word in (b"0.875", b"episode/return", b"saved_model.pb"))
    assert newest.count(b"loss/value") >= len(logged(tmp_path / "run"))
