"""Extreme quantile regression: accuracy on simulated and real data, and speed."""
