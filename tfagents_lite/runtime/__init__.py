"""What runs an agent: the loop, checkpoints, evaluation, export, summaries and strategies."""
