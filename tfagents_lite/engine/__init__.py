"""What runs an algorithm: the compiled loop, the trainer and evaluation."""
