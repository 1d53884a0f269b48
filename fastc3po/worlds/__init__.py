"""The learner's view of a simulator."""
