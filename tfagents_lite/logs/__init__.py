"""Files of logged episodes. `docs/episodes.md` gives the columns."""
