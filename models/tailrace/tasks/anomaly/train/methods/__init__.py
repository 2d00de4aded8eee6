"""One file for each anomaly method."""
