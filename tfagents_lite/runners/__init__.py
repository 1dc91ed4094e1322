"""The ways in which steps reach an algorithm: compiled, from Python, from logs or by hand."""
