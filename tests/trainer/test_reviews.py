"""Which weights a run with a limit exports, and what it tells of them."""

import json
import re

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tl
from tests.helpers import TINY, logged, small, train
from tests.toys import Offers, Toy, take_small_offers
from tfagents_lite.core.lazy import keras
from tfagents_lite.evaluation.review import Review
from tfagents_lite.saving.folder import RunFolder

pytestmark = pytest.mark.usefixtures("brief_cloning")


class Spending(Toy):
    """Pays as much as it costs, which is the action."""

    action_space, limit, spent = spaces.Discrete(4), 1, 0

    def pay(self, action):
        self.spent = int(action)
        return self.spent

    def info(self):
        return {"spent": self.spent}


@pytest.mark.parametrize(
    ("limit", "exported", "kept"), [(2.5, 2, True), (3, 3, True), (0.5, 1, False)]
)
def test_the_export_is_the_best_that_keeps_the_limit_or_else_the_nearest(
    limit, exported, kept, tmp_path, caplog
):
    given = {"cost_limit": {"spent": limit}, "logdir": tmp_path, "learning_rate": 0}
    agent, choices = small("A2C", Spending, num_envs=2, **given), iter([2, 3, 1, 3])

    def choose(epoch, logs):
        agent.network.heads[0].bias.assign(99 * np.eye(4)[next(choices)])

    callback = keras.callbacks.LambdaCallback(on_epoch_begin=choose)
    agent.fit(16, eval_every=4, eval_episodes=2, callbacks=[callback], verbose=0)
    assert [row["eval/cost/spent"] for row in logged(tmp_path)] == [2, 3, 1, 3]
    assert tl.load_policy(tmp_path)([1.0]) == exported
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["mean_costs"], summary["keeps_limit"]) == ({"spent": exported}, kept)
    assert ("The export has the nearest" in caplog.text) != kept


class Gauges(Offers):
    observation_space = spaces.Dict({"<b>offer": spaces.Box(0, 1), "noise": spaces.Box(0, 1, (2,))})

    def observe(self):
        return {"<b>offer": super().observe(), "noise": self.np_random.random(2, np.float32)}


def test_the_review_pairs_the_episodes_and_finds_the_input_that_matters(tmp_path, capsys):
    given = {"baseline": lambda seen: 0, "cost_limit": 15, "logdir": tmp_path / "run"}
    agent = small("A2C", Gauges, num_envs=2, learning_rate=0, eval_episodes=6, **given)
    hidden, head = agent.network.torso.hidden[0], agent.network.heads[0]

    def take_large_offers(logs):
        hidden.kernel.assign([[9.0] * 4, [0.0] * 4, [0.0] * 4])
        hidden.bias.assign([-4.5] * 4)
        head.kernel.assign([[-9.0, 9.0]] * 4)

    agent.fit(8, callbacks=[keras.callbacks.LambdaCallback(on_train_begin=take_large_offers)])
    assert "The policy beats the baseline" in capsys.readouterr().out
    review = Review.read(RunFolder(tmp_path / "run"))
    assert review.dependence["<b>offer"] == pytest.approx(1, abs=0.05)
    assert review.dependence["noise[0]"] < 0.05
    ours, theirs = review.episodes["policy"], review.episodes["baseline"]
    assert ours["observation"] == theirs["observation"] and not any(theirs["action"]["action"])
    assert sum(ours["reward"]["reward"]) == pytest.approx(review.evaluation.returns[0])
    assert logged(tmp_path / "run")[-1]["eval/gain"] == review.evaluation.gain

    page = tl.report(tmp_path / "run", output=tmp_path).read_text()
    assert "The policy beats the baseline" in page and "within 15" in page
    assert len(re.findall("<img", page)) == 4 and "<b>offer" not in page


def test_someone_elses_baseline_is_not_run_and_their_review_is_not_overwritten(tmp_path, caplog):
    (tmp_path / "review.json").write_text("mine")
    train("a2c", Offers, tmp_path, baseline=take_small_offers, **TINY | {"eval_episodes": 2})
    assert (tmp_path / "review.json").read_text() == "mine" and "not this run's" in caplog.text
    stored = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stored | {"baseline": "os:abort"}))
    with pytest.raises(tl.UsageError, match="trust"):
        train("a2c", logdir=tmp_path, total_steps=32)
