"""The model_fn, its inputs, hooks, checkpoints and exports."""
