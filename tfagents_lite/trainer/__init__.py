"""The training loop, with its logs, evaluations, checkpoints and health checks."""
