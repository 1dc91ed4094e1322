"""One sweep trains for real. The rest have runs whose curves are known, to test the scheduling."""

import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import tfagents_lite
from tests.helpers import launch, logged, wait_for
from tfagents_lite import TrainingError, UsageError
from tfagents_lite.agents import ppo
from tfagents_lite.cli import flags
from tfagents_lite.core.progress import Progress
from tfagents_lite.distribute.signals import Interrupted
from tfagents_lite.engine.evaluation import Evaluation
from tfagents_lite.evaluation.review import Review
from tfagents_lite.experiments import search, sweeper, trials
from tfagents_lite.settings import registry


@pytest.mark.slow
def test_a_killed_sweep_resumes_survives_a_failure_and_prints_the_best_command(tmp_path):
    grid = [{"wrappers": "Nonsense"}, {"learning_rate": 0.02}]
    words = ["sweep", "--agent=a2c", "--env=tests.toys:Choices", f"--logdir={tmp_path}", "--jobs=2"]
    words += [f"--grid={json.dumps(grid)}", '--env_kwargs={"kind": "MultiBinary"}', "--gamma=0"]
    words += ["--total_steps=8000", "--compile=graph", "--preset=none", "--eval_every=0"]
    process = launch(*words)
    wait_for(lambda: list(tmp_path.glob("*/seed0/checkpoints/step-[1-9]*")), process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    assert not [p for p in psutil.wait_procs(family, 10)[1] if p.status() != psutil.STATUS_ZOMBIE]

    output, errors = (process := launch(*words)).communicate()
    assert process.returncode == 0
    assert "seed 0 failed: --wrappers: there is no wrapper" in errors
    best = shlex.split(output.splitlines()[-1])
    assert best[:3] == ["python", "-m", "bin.train_a2c"]
    config = ppo.PPOConfig(**flags.parse([ppo.PPOConfig], best[3:]))
    assert (config.learning_rate, config.env_kwargs) == (0.02, {"kind": "MultiBinary"})
    assert not Path(config.logdir).exists()
    summaries = [json.loads(path.read_text()) for path in tmp_path.glob("*/seed0/summary.json")]
    assert any(summary["resumed_from_step"] for summary in summaries)
    steps = [row["step"] for row in logged(tmp_path / "learning_rate=0.02" / "seed0")]
    assert steps == sorted(set(steps))
    page = tfagents_lite.report(tmp_path, output=tmp_path).read_text()
    assert "learning_rate=0.02/seed0" in page and "Nonsense" not in page


@pytest.fixture
def started(monkeypatch):
    """Stands in for child processes. A return peaks at gamma 0.7, and gamma 0 fails."""
    runs = []

    class Child:
        limit = None

        def __init__(self, start, environment):
            self.given, self.step, self.done, self.end = start.keywords, 0, False, 6
            self.environment = environment
            runs.append(self)

        def next_report(self):
            self.done, gamma = self.step == self.end, self.given.get("gamma", 0.99)
            if gamma == 0 or len(runs) == self.limit:
                self.done = True
                raise TrainingError("diverged") if gamma == 0 else Interrupted("", 2)
            if self.done:
                return None
            self.step += 1
            row = {"step": self.step, "eval/return": self.given["seed"] - (gamma - 0.7) ** 2}
            Path(self.given["logdir"]).mkdir(parents=True, exist_ok=True)
            with (self.given["logdir"] / "metrics.jsonl").open("a") as lines:
                lines.write(json.dumps(row) + "\n")
            return Progress(self.step, 6, 0, 0, None, None, row)

        def leave(self):
            self.end = self.step

        interrupt = close = leave

    monkeypatch.setattr(sweeper, "ChildRun", Child)
    monkeypatch.setattr(sweeper, "ready", list)
    return runs, Child


def test_a_grid_runs_each_seed_once_and_can_grow(started, tmp_path):
    runs, _ = started
    result = tfagents_lite.sweep(
        "ppo", logdir=tmp_path, seeds=(0, 2), grid={"gamma": [0, 0.5, 0.6]}
    )
    assert [trial.score for trial in result.trials] == [0.99, 0.96, None]
    assert result.trials[-1].errors == {0: "diverged", 2: "diverged"}
    runs.clear()
    result = tfagents_lite.sweep("ppo", logdir=result, seeds=(0, 1), grid={"gamma": [0.6, 0.7]})
    assert [(r.given["gamma"], r.given["seed"]) for r in runs] == [(0.7, 0), (0.6, 1), (0.7, 1)]
    assert [trial.score for trial in result.trials] == pytest.approx([0.5, 0.49])
    assert result.best_options == {"gamma": 0.7}
    with pytest.raises(UsageError, match="holds a sweep with --epochs=null, not 2"):
        tfagents_lite.sweep("ppo", logdir=result, epochs=2)


def test_a_search_closes_in_prunes_and_resumes(started, tmp_path):
    runs, child = started
    ranges = {"gamma": {"low": 0.1, "high": 1}, "hidden_sizes": ["8,8", [4]]}
    options = dict(logdir=tmp_path, search=ranges, trials=25, seeds=(0, 1), jobs=1)
    child.limit = 13
    stopped = tfagents_lite.sweep("ppo", **options)
    assert not stopped.finished and stopped.trials[0].score is not None
    child.limit = None
    result = tfagents_lite.sweep("ppo", **options)
    assert runs[12].given == runs[13].given, "the interrupted run comes first"
    assert len({run.given["logdir"] for run in runs}) == len(runs) - 1
    assert len({trial.options["gamma"] for trial in result.trials}) == 25
    assert result.best_options["gamma"] == pytest.approx(0.7, abs=0.03)
    assert result.best_options["hidden_sizes"] in ([8, 8], [4])
    pruned = [trial for trial in result.trials if trial.pruned]
    assert len(pruned) > 2
    assert all(len(logged(tmp_path / trial.name / "seed0")) < 6 for trial in pruned)
    assert not any((tmp_path / trial.name / "seed1").exists() for trial in pruned)


def test_a_search_runs_no_setting_twice_and_a_sweep_cannot_shrink(started, tmp_path):
    options = dict(logdir=tmp_path, search={"gamma": [0.5, 0.6]}, jobs=1)
    result = tfagents_lite.sweep("ppo", total_steps=6, **options)
    assert len(result.trials) == len(started[0]) == 2
    with pytest.raises(UsageError, match="--total_steps=6, not 5"):
        tfagents_lite.sweep("ppo", total_steps=5, **options)


def test_shared_flags_may_need_a_varied_one(started, tmp_path):
    grid = {"gamma": 0.5, "env_kwargs": [{"kind": "MultiBinary"}]}
    assert tfagents_lite.sweep("ppo", "tests.toys:Choices", logdir=tmp_path, grid=grid).trials


def test_grids_are_parsed_and_each_setting_has_its_own_folder():
    grids = [{"gamma": ["0.5", 0.5], "hidden_sizes": ["8,8", [4]]}, {"env": ["a/b", "a:b"]}]
    settings = search.expand(ppo.PPOConfig, grids)
    assert settings[:2] == [{"gamma": 0.5, "hidden_sizes": sizes} for sizes in ([8, 8], [4])]
    names = [trials.folder_name(setting) for setting in settings]
    assert (len(set(names)), names[0], "/" in names[2]) == (4, "gamma=0.5,hidden_sizes=8,8", False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"gamma": [0.9, 1.5]}}, "--gamma=1.5: must be at most 1"),
        ({"grid": {"gama": [0.9]}}, "Did you mean --gamma"),
        ({"grid": {"gamma": []}}, "no value for gamma"),
        ({"grid": "[1]"}, "expected a JSON object"),
        ({"grid": {"seed": [0, 1]}}, "Use --seeds"),
        ({"grid": {"gamma": [0.9]}, "gamma": 0.5}, "both given and varied"),
        ({"search": {"gamma": 0.9}}, "a range like"),
        ({"search": {"gamma": {"low": 0, "high": 1, "log": True}}}, "range of gamma"),
        ({"search": {"activation": {"low": "elu", "high": "tanh"}}}, "list of choices"),
        ({"env": "CartPole-v9"}, "Use CartPole-v1"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        tfagents_lite.sweep("ppo", logdir=tmp_path / "sweep", **options)
    assert not list(tmp_path.iterdir())


def test_runs_are_dealt_out_among_the_cards(started, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeper, "nvidia_cards", lambda: ["2", "5"])
    tfagents_lite.sweep("ppo", logdir=tmp_path, seeds=(0, 1, 2, 3), gamma=0.5, jobs=4)
    assert [run.environment["CUDA_VISIBLE_DEVICES"] for run in started[0]] == ["2", "5", "2", "5"]


def test_it_searches_the_agents_own_space_until_time_is_up(started, tmp_path, monkeypatch, capsys):
    runs, _ = started
    monkeypatch.setattr(sweeper, "time", SimpleNamespace(monotonic=lambda: 10.0 * len(runs)))
    result = tfagents_lite.sweep("ppo", logdir=tmp_path, time_limit=45, jobs=1, clip=0.3)
    assert not result.finished and 4 <= len(runs) <= 5
    assert "gamma" not in runs[0].given, "the defaults come first"
    assert result.trials[0].options.keys() == ppo.PPO.search_space.keys() - {"clip"}
    assert "[00:10, 1 runs done] default, seed 0" in capsys.readouterr().out


@pytest.mark.parametrize("agent", registry.names())
def test_an_agents_own_space_is_valid(agent):
    cls = registry.find(agent)
    setting = search.Search(cls.Config, search.usual_space(cls, {}), True, 0).ask()[1]
    assert cls.Config(**setting).learning_rate == setting["learning_rate"]


def test_the_winner_keeps_the_limit(started, tmp_path, monkeypatch, caplog):
    def review(folder):
        gamma = float(folder.path.parent.name.partition("=")[2])
        return Review(Evaluation((gamma,), (1,), sums={"cost": (gamma,)}, cost_limit={"cost": 0.6}))

    monkeypatch.setattr(Review, "read", review)
    result = tfagents_lite.sweep("ppo", logdir=tmp_path, grid={"gamma": [0.4, 0.5, 0.7, 0.9]})
    assert [trial.score for trial in result.trials] == [0.5, 0.4, 0.7, 0.9]
    assert [trial.excess for trial in result.trials] == pytest.approx([0, 0, 1 / 6, 0.5])
    result = tfagents_lite.sweep("ppo", logdir=tmp_path, grid={"gamma": [0.7, 0.9]})
    assert result.best_options == {"gamma": 0.7} and "No setting kept the limit" in caplog.text


def test_a_search_with_a_time_limit_ends_when_its_choices_run_out(started, tmp_path):
    result = tfagents_lite.sweep(
        "ppo", logdir=tmp_path, search={"gamma": [0.5, 0.6]}, time_limit=1e6
    )
    assert result.finished and len(result.trials) == 2
