"""The tasks behind Gymnasium's interfaces, which take and return NumPy arrays."""
