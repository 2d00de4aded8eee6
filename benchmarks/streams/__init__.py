"""Streaming alarms: false-alarm rates, labelled anomalies and speed."""
