"""Long learning runs and timings. Nothing here is part of the tests."""
