"""The facts of the physics, which both engines use."""
