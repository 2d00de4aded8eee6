"""Anomaly detection: ranking, false-alarm rates and cost."""
