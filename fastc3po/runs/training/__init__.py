"""From resolved settings to a finished run."""
