"""Returns and losses. Losses are unreduced, and their targets carry no gradient."""
