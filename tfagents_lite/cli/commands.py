"""Runs a command, and turns its errors into one line and an exit code."""

from __future__ import annotations

import io
import itertools
import logging
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfagents_lite.api import checking, evaluating, exporting, recording, runs
from tfagents_lite.applications.denoising import inference as denoising
from tfagents_lite.applications.tf1 import importing as tf1
from tfagents_lite.cli import flags
from tfagents_lite.core import process
from tfagents_lite.core.errors import TrainingError, UsageError, log, suggest
from tfagents_lite.core.options import Options, as_text, option, options, parse_option
from tfagents_lite.core.surroundings import seed_globally
from tfagents_lite.core.text import amount
from tfagents_lite.core.version import __version__
from tfagents_lite.distribute.signals import signal_number
from tfagents_lite.experiments import reporting, sweeping
from tfagents_lite.monitoring.progress import NoticeHandler
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.serving.saved_model import LITERT, ONNX
from tfagents_lite.settings import registry


@options
class TrainOptions(Options):
    """Trains an agent of your own. With --agent, --help lists that agent's flags."""

    agent: str = option("", "The agent's class, as module:Class, or a built-in agent's name.")


class Command(NamedTuple):
    options: type[Options]
    run: Callable[[dict[str, Any], str], None]  # Takes the flags, and the command prefix.
    closing_help: str = ""
    rest: str = ""  # The name under which the command takes positional arguments.
    passes_on: bool = False  # Whether it also takes the flags of the agents.
    also: tuple[type[Options], ...] = ()

    def parse(self, argv: Sequence[str]) -> dict[str, Any]:
        agents = registry.names() if self.passes_on else []
        if agents and ":" in (own := flags.value_of("agent", argv)):
            agents = [own]
        configs = (registry.find(agent).Config for agent in agents)
        return flags.parse([self.options, *configs, *self.also], argv, self.rest)


def _quoted(path: Path) -> str:
    """Shell-quotes a path, with forward slashes so that a Windows path seldom needs quotes."""
    return shlex.quote(path.as_posix())


def _next_steps(run: runs.Run, prefix: str, agent: str = "") -> str:
    logdir = _quoted(run.logdir)
    use = {
        "pixel_a3c": f"{prefix}denoise --logdir={logdir} --input=noisy.png --output=denoised",
        "vae": f"saved_model_cli show --dir={_quoted(run.export)} --all",
    }.get(agent, f"{prefix}evaluate --logdir={logdir} --gif=episode.gif")
    if (stored := RunFolder(run.logdir).read_config()).get("dataset"):
        use = f"{prefix}evaluate --logdir={logdir} --dataset={shlex.quote(stored['dataset'])}"
    if stored.get("baseline") or stored.get("cost_limit") is not None:
        use = f"{prefix}report {'' if run.logdir.anchor else './'}{logdir}"
    what = "the" if (run.export / "saved_model.pb").exists() else "each player's"
    return (
        f"Everything is in {run.logdir}, and {what} SavedModel is in {run.export}. Next:\n"
        f"  tensorboard --logdir={logdir}\n  {use}"
    )


def _trainer(agent: str) -> Command:
    def run(given: dict[str, Any], prefix: str) -> None:
        given.pop("agent", None)
        seed_globally(parse_option(cls.Config, "seed", given.get("seed", 0)))
        result = runs.train(agent, **given)
        summary = result.summary
        if not summary:
            print("This worker has finished. The chief has the export.")
            return
        score = summary["eval_mean_return"]
        said = f"Trained {summary['steps']:,} steps in {summary['seconds']:,.0f} s"
        if evaluated := summary.get("evaluation_steps"):
            said += f", and evaluation took {evaluated:,} more"
        if score is not None:
            said += f". The exported policy scores {amount(score)}"
        print(f"{said}. {_next_steps(result, prefix, agent)}")

    cls = registry.find(agent)
    presets = "A preset overrides these defaults, and a flag overrides both. Presets: "
    presets += ", ".join(["auto", "none", *cls.presets])
    return Command(cls.Config, run, presets)


def _train(given: dict[str, Any], prefix: str) -> None:
    raise UsageError("Say which agent with --agent=module:Class.")


def _evaluate(given: dict[str, Any], prefix: str) -> None:
    print(evaluating.evaluate(given.pop("logdir", ""), **given))


def _check(given: dict[str, Any], prefix: str) -> None:
    report = checking.check(**given)
    print(report)
    if report.fault:
        raise TrainingError("The env cannot be trained on as it is.")


def _export(given: dict[str, Any], prefix: str) -> None:
    path = exporting.export(given.pop("logdir", ""), **given)
    also = f", and LiteRT's model is {path / LITERT}" if (path / LITERT).exists() else ""
    also += f", and ONNX's is {path / ONNX}" if (path / ONNX).exists() else ""
    print(f"The SavedModel is {path}{also}. Next:")
    print(f"  saved_model_cli show --dir={_quoted(path)} --all")


def _import_tf1(given: dict[str, Any], prefix: str) -> None:
    given = {"agent": "unreal", "checkpoint": "", "env": "", "logdir": ""} | given
    run = tf1.import_tf1(**given)
    print(f"Imported. {_next_steps(run, prefix)}")
    print(f"  {prefix}train_{given['agent']} --logdir={_quoted(run.logdir)}")


def _denoise(given: dict[str, Any], prefix: str) -> None:
    paths = denoising.denoise(**{"logdir": "", "input": "", "output": ""} | given)
    print(f"Wrote {paths[0]}" + (f" and {len(paths) - 1} more." if len(paths) > 1 else "."))


def _record(given: dict[str, Any], prefix: str) -> None:
    path = recording.record(**{"logdir": "", "output": ""} | given)
    logs = _quoted(path)
    print(f"Wrote {path}. Train from it with --dataset={logs} or --prefill={logs}")


def _sweep(given: dict[str, Any], prefix: str) -> None:
    agent = given.pop("agent", "")
    result, interrupt = sweeping.run_sweep(agent, given, progress=True)
    if not result.finished:
        print("The sweep was cut short, so these are the best so far. The same command goes on.")
    print(f"{'Return':>10}  Setting")
    for trial in result.trials:
        score = "unfinished" if trial.score is None else amount(trial.score)
        score = "pruned" if trial.pruned else "failed" if trial.errors else score
        setting = shlex.join(f"--{k}={as_text(v)}" for k, v in trial.options.items())
        over = f"  ({trial.excess:.0%} over a limit)" if trial.excess else ""
        print(f"{score:>10}  {setting or 'as given'}{over}")
    root = result.logdir if result.logdir.name.strip(".") else result.logdir.resolve()
    print(f"Compare them with:\n  {prefix}report {'' if root.anchor else './'}{_quoted(root)}")
    folders = (f"{root.as_posix()}-best{i or ''}" for i in itertools.count())
    best = result.best_options | {"logdir": next(x for x in folders if not os.path.exists(x))}
    words = (f"--{name}={as_text(value)}" for name, value in best.items())
    print(f"The best command:\n  {prefix}{registry.command_for(agent)} {shlex.join(words)}")
    if interrupt:
        raise interrupt


def _report(given: dict[str, Any], prefix: str) -> None:
    print(f"Wrote {reporting.report(**given)}, with a PNG and a CSV beside it.")


_TOOLS = {
    "train": Command(TrainOptions, _train, passes_on=True),
    "check": Command(checking.CheckOptions, _check),
    "denoise": Command(denoising.DenoiseOptions, _denoise),
    "record": Command(recording.RecordOptions, _record),
    "evaluate": Command(evaluating.EvaluateOptions, _evaluate),
    "export": Command(exporting.ExportOptions, _export),
    "import_tf1": Command(tf1.ImportOptions, _import_tf1),
    "sweep": Command(sweeping.SweepOptions, _sweep, passes_on=True),
    "report": Command(reporting.ReportOptions, _report, rest="runs"),
}


def names() -> list[str]:
    return [*(f"train_{agent}" for agent in registry.names()), *_TOOLS]


def find(name: str, argv: Sequence[str] = ()) -> Command:
    if name == "train" and (agent := flags.value_of("agent", argv)):
        return _trainer(agent)._replace(also=(TrainOptions,))
    if name not in names():
        raise UsageError(f"There is no command {name!r}.{suggest(name, names())}")
    return _TOOLS.get(name) or _trainer(name.removeprefix("train_"))


def run(name: str, argv: Sequence[str] | None = None, prefix: str = "python -m bin.") -> int:
    """Returns 0, 1 after a fault, 2 after a usage error, or 128 plus a signal's number."""
    argv = sys.argv[1:] if argv is None else argv
    process.dedicate()
    # On Windows, a redirected stdout cannot encode most Unicode characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not log.handlers:
        log.addHandler(NoticeHandler())
        log.setLevel(logging.INFO)
        log.propagate = False
    try:
        command = find(name, argv)
        if {"-h", "--help", "--helpfull", "--helpshort"} & set(argv):
            print(flags.help_text(command.options, prefix + name, command.closing_help))
        else:
            command.run(command.parse(argv), prefix)
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except (TrainingError, OSError) as error:
        if error.__cause__:
            traceback.print_exception(error.__cause__)
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 128 + signal_number(interrupt)
    return 0


def main() -> int:
    """The entry point of the installed `tfagents-lite` command."""
    name, *argv = sys.argv[1:] or ["--help"]
    if name == "--version":
        print(__version__)
    elif name in ("-h", "--help", "help"):
        print("Usage: tfagents-lite COMMAND [--flag=value ...]\n")
        for known in names():
            print(f"  {known:<17}{(find(known).options.__doc__ or '').splitlines()[0]}")
    else:
        return run(name.replace("-", "_"), argv, "tfagents-lite ")
    return 0
