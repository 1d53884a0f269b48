"""What a cost limit binds, and the price that keeps it."""
