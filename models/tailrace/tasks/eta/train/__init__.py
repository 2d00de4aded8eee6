"""Eta-learning: a supervised map whose extremes are held to a reference distribution."""
