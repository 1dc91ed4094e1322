"""The models of a contextual bandit, and how it explores."""
