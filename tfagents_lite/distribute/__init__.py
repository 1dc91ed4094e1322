"""Replicas, `tf.distribute` strategies and worker processes."""
