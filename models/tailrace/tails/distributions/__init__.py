"""The fitted distributions, their likelihood, and its optimiser."""
