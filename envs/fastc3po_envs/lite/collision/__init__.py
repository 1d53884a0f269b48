"""Which bodies touch, and where."""
