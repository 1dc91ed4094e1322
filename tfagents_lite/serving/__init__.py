"""Exports: their signatures, and writing and loading them."""
