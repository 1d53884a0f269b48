"""A grid of runs, here or on a cluster."""
