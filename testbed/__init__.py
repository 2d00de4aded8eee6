"""What tests and benchmarks share: simulators with a known truth, servers and small models."""
