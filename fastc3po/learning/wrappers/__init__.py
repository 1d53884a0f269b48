"""Worlds to worlds, on tensors. A wrapper belongs to the method, and not to the task."""
