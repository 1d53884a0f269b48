"""The `mjx` engine: MJX on small scenes that hold only what can touch, and the rules in JAX."""
