"""The `lite` engine: MuJoCo's contact model in the few coordinates that these tasks use."""
