"""Pure tensor maths. Losses are unreduced, and their targets carry no gradient."""
