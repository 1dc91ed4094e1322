"""A run that is stopped between two logged points logs what an unbroken one does."""

import json
import signal

import pytest

import tfagents_lite as tl
from tests.helpers import TINY, logged
from tfagents_lite.core.metrics import Metrics
from tfagents_lite.distribute.signals import Interrupted
from tfagents_lite.trainer.pace import Pacer


def test_metrics_come_back_from_json_under_their_labels():
    first, second = Metrics(), Metrics()
    first.add({"loss": 0.5, "norm": 3.0}, 2)
    first.labelled("inner").labelled("deep").add({"loss": 0.25})
    second.add({"other": 1.0})
    second.add_state(json.loads(json.dumps(first.get_state())))
    expected = {"loss": (0.5, 2), "norm": (3, 2), "loss/deep/inner": (0.25, 1), "other": (1, 1)}
    assert second.peek() == expected


@pytest.mark.parametrize("eager", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_first_point_after_a_signal_has_the_steps_before_it(eager, tmp_path, monkeypatch):
    options = TINY | dict(total_steps=48, log_every=48, eager=eager)
    tl.train("a2c", "CartPole-v1", logdir=tmp_path / "whole", **options)

    def train_and_stop(*arguments, train=Pacer.train):
        train(*arguments)
        signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="saved at step 8 "):
        patch.setattr(Pacer, "train", train_and_stop)
        tl.train("a2c", "CartPole-v1", logdir=tmp_path / "cut", **options)
    tl.train("a2c", "CartPole-v1", logdir=tmp_path / "cut", **options)
    [whole], [cut] = (
        [{k: x for k, x in row.items() if "second" not in k} for row in logged(tmp_path / name)]
        for name in ("whole", "cut")
    )
    assert cut == whole
    assert "loss/total" in cut
