"""Backtests of quantile forecasts."""
