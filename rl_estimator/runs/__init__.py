"""What users run: one experiment, or several seeds."""
