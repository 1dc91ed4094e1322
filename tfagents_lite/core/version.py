"""The package's version. `setup.py` reads it from here."""

__version__ = "0.1.0"

FORMAT_VERSION = 2  # The format version of run folders, exports, sweeps and episode files.
