"""What happens around the rounds of one `Estimator.train()`: collecting, evaluating, logging and saving."""
