"""The Python functions behind the commands. They work on run folders."""
