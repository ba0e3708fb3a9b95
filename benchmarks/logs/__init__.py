"""Learning and estimating from logs."""
