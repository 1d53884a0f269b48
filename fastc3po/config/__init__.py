"""Settings, their defaults and their readers. Nothing here imports Torch."""
