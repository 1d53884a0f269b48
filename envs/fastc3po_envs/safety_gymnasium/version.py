"""The release of Safety-Gymnasium whose interface this is."""

__version__ = "1.0.0"
