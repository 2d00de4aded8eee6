"""Validating models: calibration checks, scores of fields, and simulators with a known truth."""
