"""The programs in `examples/` run, and learn what they say that they do."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

import tfagents_lite as tl
from examples.inventory import Shop, order_up_to
from tests.helpers import ROOT, assert_same, saved

pytestmark = pytest.mark.slow


@pytest.fixture
def main(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]()


def test_ppo_beats_the_order_up_to_heuristic(main, tmp_path):
    learned, heuristic = main("inventory")
    assert learned.mean_return > heuristic.mean_return > 10_000
    assert "info/lost_sales" in (tmp_path / "inventory.csv").read_text()


@pytest.mark.thorough
def test_sac_beats_the_heating_rule_within_its_limit(main, tmp_path):
    (bill, uncomfortable), (rules_bill, _) = main("heating")
    assert bill < rules_bill - 0.5 and uncomfortable < 0.03
    assert "beats the baseline" in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.thorough
def test_ppo_dispatches_about_as_well_as_the_textbook_rule_on_five_times_the_jobs(main):
    euros = main("dispatch")
    assert np.all(np.array(euros["PPO"]) < 1.05 * np.array(euros["the textbook rule"]))


@pytest.mark.thorough
def test_the_bandit_wins_most_of_the_gain_and_its_interval_covers_that(main):
    estimate, gain = main("offers")
    assert gain > 1.9 and estimate.gain_interval[0] < gain < estimate.gain_interval[1]


def test_the_simulators_agent_services_its_machine(main):
    learned, never = main("simulator")
    assert learned > never + 0.3


@pytest.mark.parametrize("name", ["ppo_variant", "new_algorithm"])
def test_a_users_own_agent_learns(main, name):
    assert main(name).mean_return > 200


@pytest.mark.thorough
def test_logs_become_a_served_policy_that_is_estimated_to_beat_them(tmp_path, monkeypatch, capsys):
    """Each store follows its own rule, and now and then orders on a whim."""
    random, shop, rows = np.random.default_rng(0), Shop(), []
    for store in range(200):
        rule, seen = order_up_to(*random.integers(20, [160, 70])), shop.reset(seed=store)[0]
        for _ in range(56):
            cases = max(rule(seen), 0) if random.random() < 0.8 else random.integers(7)
            row = store, seen["stock"][0], seen["weekday"], cases
            seen, profit, *_ = shop.step(cases)
            rows.append((*row, profit))
    table = pd.DataFrame(rows, columns=["Store", "Stock", "Weekday", "Cases", "Profit"])
    monkeypatch.chdir(tmp_path)
    table.to_csv("shop.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["from_logs.py", "shop.csv"])
    script = ROOT / "examples" / "from_logs.py"
    policy = runpy.run_path(str(script))["policy"]
    estimates = re.findall(r"(?:this policy|the logs) +([\d,.]+)", capsys.readouterr().out)
    ours, theirs = (float(x.replace(",", "")) for x in estimates)
    played = tl.evaluate(lambda seen: policy(seen | {"stock": seen["stock"][0]}), Shop())
    assert played.mean_return > 1.2 * table.Profit.sum() / 200 and ours > 1.2 * theirs


@pytest.mark.thorough
def test_the_notebook_runs_and_plots(tmp_path):
    shutil.copy(ROOT / "examples" / "inventory.py", tmp_path)
    notebook = nbformat.read(ROOT / "examples" / "inventory.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2


def test_with_the_wheel_a_users_file_trains_resumes_sweeps_and_exports(tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    shutil.copytree(ROOT / "tfagents_lite", source / "tfagents_lite")
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True
    )
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True
    )
    assert (site / "tfagents_lite" / "agents" / "__init__.pyi").exists()
    work.mkdir()
    guard = f"\nassert tl.__file__.startswith({str(site)!r})\n"
    (work / "mine.py").write_text((ROOT / "examples" / "new_algorithm.py").read_text() + guard)

    def command(*words):
        words, environment = (
            [site / "bin" / "tfagents-lite", *words],
            os.environ | {"PYTHONPATH": str(site)},
        )
        done = subprocess.run(words, cwd=work, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    flags = [
        "--agent=mine:QLambda",
        "--total_steps=2000",
        "--checkpoint_every=1200",
        "--eval_episodes=1",
    ]
    assert "--trace=0.8" in command("train", flags[0], "--help")
    command("train", *flags, "--trace=0.5", "--logdir=whole")
    broken = shutil.copytree(work / "whole", work / "broken")
    shutil.rmtree(broken / "checkpoints" / f"step-{saved(broken)['steps']}")
    command("train", flags[0], "--logdir=broken")
    assert_same(saved(broken), saved(work / "whole"))
    said = command("sweep", *flags, '--grid={"trace": [0.1, 0.9]}', "--logdir=sweep")
    assert "tfagents-lite train --agent=mine:QLambda " in said
    command("export", "--logdir=whole")
    assert (work / "whole" / "export" / "2" / "saved_model.pb").exists()
