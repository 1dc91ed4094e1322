"""The functions that commands are thin layers over: they work on run folders."""
