import base64
import csv
import dataclasses
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import tfagents_lite
from tests.helpers import resolve
from tfagents_lite import UsageError
from tfagents_lite.cli import commands
from tfagents_lite.experiments import curves, trials
from tfagents_lite.saving.folder import RunFolder


def write_run(path, returns, metric="eval/return", finished=True, **settings):
    """A run that logged `returns`, 100 steps and 2 seconds apart."""
    folder = RunFolder(path)
    job = resolve("ppo", "CartPole-v1")[0]
    folder.write_config(
        {"agent": "ppo"} | dataclasses.asdict(job.config) | settings, job.spaces, [], {}
    )
    rows = [{"step": 100 * i, "seconds": 2 * i, metric: x} for i, x in enumerate(returns, 1)]
    folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    if finished:
        folder.summary.write_text(json.dumps({"steps": 100 * len(returns)}))
    return path


def table(page, kind="final"):
    with page.with_suffix(".csv").open(newline="", encoding="utf-8") as lines:
        return [row for row in csv.DictReader(lines) if row["kind"] == kind]


@given(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=12))
def test_the_estimate_is_the_trimmed_mean_inside_its_interval(values):
    centre, low, high = curves.estimate(np.array(values))
    assert centre == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-9)
    assert min(values) - 1e-9 <= low <= centre + 1e-9 <= high + 2e-9 <= max(values) + 3e-9


def test_the_interval_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(1).normal(size=20)
    how = {"method": "percentile", "random_state": 0}
    theirs = stats.bootstrap([values], lambda x, axis: stats.trim_mean(x, 0.25, axis), **how)
    assert curves.estimate(values)[1:] == pytest.approx(theirs.confidence_interval, abs=0.05)


@pytest.mark.parametrize(
    ("finished", "steps", "means"), [(1, [1, 3, 5], [1, 5, 7]), (0, [1, 2, 3], [1, 3, 5])]
)
def test_a_finished_run_keeps_its_last_value_and_a_killed_one_ends_the_curve(
    finished, steps, means
):
    short, long = curves.Curve([1, 3], [], [0, 4]), curves.Curve([1, 5], [], [2, 10])
    places, (centre, *_) = curves.band([short, long], [finished, True], "steps", 3)
    assert (places.tolist(), centre.tolist()) == (steps, means)


def test_runs_are_grouped_by_task_and_settings(tmp_path, caplog):
    for seed, final in enumerate([0, 10, 20, 1000]):
        write_run(tmp_path / f"a/{seed}", [0, final], seed=seed, gamma=0.9, threads=seed + 1)
    write_run(tmp_path / "a/4", [-900], finished=False, seed=4, gamma=0.9)
    write_run(tmp_path / "a/5", [-900], "episode/return", finished=False, seed=5, gamma=0.9)
    live = write_run(tmp_path / "b", [1, 2, 30], finished=False, gamma=0.5)
    with (live / "metrics.jsonl").open("a") as lines:
        lines.write('nonsense\n{"step": 400, "eval/ret')
    write_run(tmp_path / "c", [*[0] * 18, 4, 8], "episode/return", env="Other-v0")
    write_run(tmp_path / "empty", [], finished=False)
    page = tfagents_lite.report([tmp_path, live], output=tmp_path / "out")
    names = ("task", "setting", "metric", "runs", "steps", "seconds", "iqm")
    assert [[row[name] for name in names] for row in table(page)] == [
        ["CartPole-v1", "ppo gamma=0.5", "eval/return", "1", "300", "6", "30"],
        ["CartPole-v1", "ppo gamma=0.9", "eval/return", "5", "200", "4", "15"],
        ["Other-v0", "ppo", "episode/return", "1", "2000", "40", "6"],
    ]
    assert [bool(row["low"]) for row in table(page)] == [False, True, False]
    assert {row["seconds"] for row in table(page, "by_seconds")} > {"2", "6", "40"}
    assert "1 (1 unfinished)" in page.read_text()
    assert Image.open(page.with_suffix(".png")).size == (1300, 680)
    assert [message.split(" ")[-1] for message in caplog.messages] == ["out."] * 3


def test_a_pruned_trial_is_shown_as_unfinished(tmp_path):
    record = trials.Record(tmp_path, {})
    for gamma in (0.9, 0.5):
        write_run(tmp_path / f"{gamma}/seed0", [0, gamma], gamma=gamma)
        record.add(str(gamma), {"gamma": gamma}).pruned = gamma == 0.5
    record.write()
    page = tfagents_lite.report(tmp_path, output=tmp_path / "out")
    assert [row["unfinished"] for row in table(page)] == ["0", "1"]


def test_names_stay_text(tmp_path):
    name = '=1+1;<script>"$\\frac{$ 迷宮\x00\n@x'
    run = write_run(tmp_path / "<img src=x>", [1, 2], env=name)
    assert commands.run("report", [f"--output={tmp_path}", str(run), "--title=</title><b>"]) == 0
    page, shown, tags = (
        tmp_path / "report.html",
        name.replace("\0", "\\x00").replace("\n", "\\n"),
        [],
    )

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes).get("src", "")[:5]))

    Reader().feed(page.read_text(encoding="utf-8"))
    assert [t for t in tags if t[0] in ("img", "script", "b", "link")] == [("img", "data:")]
    chart = base64.b64decode(re.search(r'base64,([^"]+)', page.read_text(encoding="utf-8"))[1])
    assert shown in ElementTree.fromstring(chart).itertext()
    assert table(page)[0]["task"] == f"'{shown}"


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([], {}, "Name the runs"),
        (["nowhere"], {}, "no run folder"),
        (["run"], {"metric": "eval/retrun"}, "Did you mean eval/return"),
        (["run"], {"output": "run/config.json"}, "is a file"),
    ],
)
def test_a_bad_report_is_refused(runs, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", [1])
    with pytest.raises(UsageError, match=message):
        tfagents_lite.report(runs, **options)


def test_an_error_ranks_lowest_first_and_linked_runs_are_found(tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "loop").symlink_to(tmp_path / "links")
    for epochs in (2, 1):
        run = write_run(tmp_path / f"run{epochs}", [epochs], "loss/total", epochs=epochs)
        (tmp_path / "links" / f"[{epochs}]").symlink_to(run)
    page = tfagents_lite.report(tmp_path / "links", output=tmp_path, metric="loss/total")
    assert [row["setting"] for row in table(page)] == ["ppo epochs=1", "ppo epochs=2"]


def test_runs_on_one_problem_share_a_chart_and_a_lower_cost_ranks_first(tmp_path):
    metric = "eval/info/bill"
    write_run(tmp_path / "a", [9, 8], metric, env="shop:Shop", env_kwargs={"penalty": 1})
    write_run(tmp_path / "b", [9, 3], metric, env="<Shop instance>")
    for lower, finals in ((None, ["8", "3"]), (True, ["3", "8"])):
        rows = table(
            tfagents_lite.report(tmp_path, output=tmp_path, metric=metric, lower_is_better=lower)
        )
        assert [(row["task"], row["iqm"]) for row in rows] == [("shop:Shop", x) for x in finals]
    write_run(tmp_path / "a", [9, 8], metric, env="shop:Shop", cost_limit={"bill": 5})
    assert table(tfagents_lite.report(tmp_path, output=tmp_path, metric=metric))[0]["iqm"] == "3"


def test_agents_on_different_tasks_are_labelled_with_the_difference(tmp_path):
    write_run(tmp_path / "a", [2], env_kwargs={"size": 5})
    write_run(tmp_path / "b", [1], env_kwargs={"size": 50}, agent="a2c")
    page = tfagents_lite.report(tmp_path, output=tmp_path).read_text()
    assert "ppo env_kwargs=" in page and "a2c env_kwargs=" in page


def test_a_run_whose_limit_was_never_checked_ranks_last(tmp_path):
    write_run(tmp_path / "a", [9], cost_limit=1.0)
    write_run(tmp_path / "b", [1])
    assert [row["iqm"] for row in table(tfagents_lite.report(tmp_path, output=tmp_path))] == [
        "1",
        "9",
    ]
