"""A series as an observed record: its kind, length, yearly blocks and clusters."""
