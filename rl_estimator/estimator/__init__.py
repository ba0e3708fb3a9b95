"""The `model_fn`, its inputs, and the parts that a stock Estimator takes. Start at parts.py."""
