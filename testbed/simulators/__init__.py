"""Data whose tails are known exactly."""
