"""Sweeps and reports, which work on many runs at once."""
