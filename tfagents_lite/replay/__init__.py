"""One ring of steps in variables, and the samplers that draw from it."""
