"""The commands: `tfagents-lite NAME`, or `python -m bin.NAME` in a checkout."""
