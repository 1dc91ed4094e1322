"""Estimates a policy's return from logs, without an env."""
