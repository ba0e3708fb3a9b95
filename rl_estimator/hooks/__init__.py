"""What happens around the rounds of `Estimator.train()`. estimator/parts.py lists the hooks in order."""
