"""The service by itself: its costs, and its behaviour under load and faults."""
