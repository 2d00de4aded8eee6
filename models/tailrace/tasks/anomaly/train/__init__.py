"""Anomaly detection: a method gives a raw score, and one calibrator makes it a p-value."""
