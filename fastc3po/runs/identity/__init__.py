"""What makes a run the run that it is."""
