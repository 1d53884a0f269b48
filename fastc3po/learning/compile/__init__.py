"""Fusing networks, and capturing stages as CUDA graphs."""
