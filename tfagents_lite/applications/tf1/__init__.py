"""Imports checkpoints of the TF1 originals."""
