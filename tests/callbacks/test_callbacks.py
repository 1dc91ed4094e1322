"""Keras's callbacks, as they are."""

import csv

import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import assert_same, small
from tfagents_lite.core.lazy import keras
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.evaluation.evaluator import Evaluator

callbacks = keras.callbacks


def fit(agent, *given, steps=600):
    return agent.fit(steps, callbacks=given, verbose=0, log_every=6).history


@pytest.mark.slow
def test_an_epoch_is_a_logged_point_and_ours_get_the_agent(tmp_path):
    class Stop(tl.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.stop_training = self.agent.steps >= 18

    agent, seen = small("DQN", eager=False, warmup_steps=12, eval_episodes=1, eval_every=18), []
    note = callbacks.LambdaCallback(
        on_train_begin=lambda _: seen.append("begin"),
        on_epoch_end=lambda epoch, logs: seen.append((epoch, logs["step"])),
        on_train_end=lambda _: seen.append("end"),
    )
    fit(agent, callbacks.CSVLogger(tmp_path / "log.csv"), note, Stop())
    assert seen == ["begin", (0, 6), (1, 12), (2, 18), "end"]
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [row["eval/return"] for row in rows] == ["nan", "nan", "6.0"]
    assert float(rows[-1]["loss/q"]) > 0, "what is first logged after warm-up has its column"
    assert fit(agent, tl.callbacks.StopAfter(0))["step"] == [24], "a stopped call leaves no debt"


def test_early_stopping_counts_evaluations_and_restores_the_best(tmp_path, monkeypatch):
    scores, weights = iter([1.0, 5.0, 2.0, 3.0, 9.0]), []
    agent = small("A2C", eval_episodes=1, eval_every=12, normalize_observations=True)

    def evaluate(*_, **__):
        weights.append(dict(enumerate(agent.model.get_weights())))
        return Evaluation((next(scores),), (1,))

    monkeypatch.setattr(Evaluator, "__call__", evaluate)
    stop = callbacks.EarlyStopping("eval/return", patience=2, restore_best_weights=True)
    best = callbacks.ModelCheckpoint(tmp_path / "best.keras", "eval/return", save_best_only=True)
    each = callbacks.ModelCheckpoint(tmp_path / "{epoch}.weights.h5", save_weights_only=True)
    assert fit(agent, stop, best, each)["step"][-1] == 48
    for model in (agent.model, keras.saving.load_model(tmp_path / "best.keras")):
        assert_same(dict(enumerate(model.get_weights())), weights[1])
    agent.model.load_weights(tmp_path / "8.weights.h5")
    assert_same(dict(enumerate(agent.model.get_weights())), weights[3])


@pytest.mark.slow
@pytest.mark.parametrize("keras_optimizer", [False, True])
def test_a_scheduler_sets_every_rate_of_a_compiled_agent_and_it_is_saved(keras_optimizer, tmp_path):
    given = (
        {"optimizer": keras.optimizers.Adam(0.5)}
        if keras_optimizer
        else {"learning_rate": 0.5, "anneal_learning_rate": True}
    )
    agent = small("DDPG", env_kwargs={"box": True}, eager=False, **given)
    history = fit(agent, callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2), steps=18)
    assert (
        history["train/learning_rate"]
        == history["train/actor_learning_rate"]
        == [1 / 4, 1 / 8, 1 / 16]
    )
    assert float(tl.load(agent.save(tmp_path)).model.optimizer.learning_rate) == 1 / 16


def test_a_scheduler_and_a_schedule_do_not_mix():
    agent = small("A2C", learning_rate=keras.optimizers.schedules.CosineDecay(0.1, 9))
    with pytest.raises(tl.UsageError, match="follows a Keras schedule"):
        fit(agent, callbacks.LearningRateScheduler(lambda epoch, rate: rate))


def test_terminate_on_nan_ends_what_is_otherwise_an_error():
    def broken():
        return small("A2C", reward_scale=1e30)

    with pytest.raises(tl.TrainingError, match="diverged"):
        fit(broken())
    agent = broken()
    fit(agent, callbacks.TerminateOnNaN())
    assert agent.steps == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (callbacks.TensorBoard, "TensorBoard cannot work.*logdir"),
        (lambda: callbacks.BackupAndRestore("backup"), "BackupAndRestore cannot work"),
        (lambda: callbacks.ModelCheckpoint("a.keras", save_freq=5), "ModelCheckpoint cannot work"),
        (callbacks.EarlyStopping, "EarlyStopping monitors 'val_loss'.*episode/return"),
        (lambda: callbacks.EarlyStopping("eval/return"), "needs an eval_env"),
        (lambda: print, "no Keras callback"),
    ],
)
def test_one_that_cannot_work_is_refused_by_name(make, message):
    agent = small("A2C", toys.Counter())
    with pytest.raises(tl.UsageError, match=message):
        fit(agent, make())
    assert agent.steps == 0


def test_a_checkpoint_of_every_epoch_may_name_a_monitor(tmp_path):
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras", monitor="eval/return")
    small("A2C", log_every=6).fit(12, callbacks=[saving], eval_episodes=1, verbose=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.keras", "2.keras"]
