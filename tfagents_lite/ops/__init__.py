"""Random numbers and control flow that behave alike eagerly, in a graph and under XLA."""
