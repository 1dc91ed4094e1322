"""The commands, for use in a checkout. An installation has `tfagents-lite` instead."""
