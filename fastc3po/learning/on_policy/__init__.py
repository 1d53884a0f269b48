"""Learning from the last window alone."""
