"""The `lite` engine: the whole step of one world, in plain code that Numba compiles."""
