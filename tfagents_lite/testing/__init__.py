"""The contract test that every agent passes, for the authors of new ones."""

from tfagents_lite.testing.contract import check_agent

__all__ = ["check_agent"]
