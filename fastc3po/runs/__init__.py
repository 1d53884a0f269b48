"""Training, resuming, evaluating and exporting a run, and the folder that holds it."""
