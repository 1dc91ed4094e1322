"""Environments: compiled ones, the Gymnasium adapter, Atari, wrappers and spaces."""
