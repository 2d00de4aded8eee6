"""Live streams in the service: writes, events and metrics."""
