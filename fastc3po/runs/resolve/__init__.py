"""From a request to settings and an identity."""
