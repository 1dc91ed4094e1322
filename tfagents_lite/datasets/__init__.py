"""Files of logged episodes."""
