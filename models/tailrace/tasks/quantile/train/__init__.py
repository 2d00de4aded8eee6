"""Extreme quantile regression: a body fitted out of fold, and a method as its tail head."""
