"""Whole uses of the library, each in one place."""
