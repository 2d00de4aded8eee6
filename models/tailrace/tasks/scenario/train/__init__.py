"""Scenario generation: margins with GPD tails around a method that generates dependence."""
