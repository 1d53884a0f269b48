"""Rigid bodies in MuJoCo's soft-contact model, on small scenes that hold only what can touch."""
