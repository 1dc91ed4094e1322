"""The built-in compiled envs."""
