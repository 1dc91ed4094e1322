"""`python -m bin.train_bandit --help` lists the flags."""

from tfagents_lite.cli.commands import run

if __name__ == "__main__":
    raise SystemExit(run("train_bandit"))
