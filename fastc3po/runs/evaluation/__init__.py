"""Playing a stored policy, keeping its scores, and exporting it."""
