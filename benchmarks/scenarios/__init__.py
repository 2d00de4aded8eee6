"""Scenario generation: joint tails, conditioning, likelihood and speed."""
