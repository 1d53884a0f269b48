"""Under the name that it has in Safety-Gymnasium."""
