"""`python -m bin.train_impala --help` lists the flags."""

from tfagents_lite.cli.commands import run

if __name__ == "__main__":
    raise SystemExit(run("train_impala"))
