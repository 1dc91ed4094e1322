"""Plays episodes with a policy, alone or against an opponent."""
