"""Generators of fields: storms on a grid or over a network of stations."""
