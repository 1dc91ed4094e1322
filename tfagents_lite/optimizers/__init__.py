"""The gradient step, update rules and schedules."""
