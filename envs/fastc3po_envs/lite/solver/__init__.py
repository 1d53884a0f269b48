"""The forces of contacts."""
