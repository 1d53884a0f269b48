"""Many runs at once: sweeps, reports and replays. Only the commands are public."""
