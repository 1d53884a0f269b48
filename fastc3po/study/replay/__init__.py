"""One episode as an animation."""
