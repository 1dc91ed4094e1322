"""Logged episodes, from files, arrays or a DataFrame."""

from tfagents_lite.datasets.dataset import Dataset, load

__all__ = ["Dataset", "load"]
