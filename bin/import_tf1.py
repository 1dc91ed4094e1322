"""`python -m bin.import_tf1 --help` lists the flags."""

from tfagents_lite.cli.commands import run

if __name__ == "__main__":
    raise SystemExit(run("import_tf1"))
