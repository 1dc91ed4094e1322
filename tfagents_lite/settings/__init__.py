"""Resolves keywords, presets and saved runs into a job."""
