"""An old run's weights, carried into a new run's spaces and statistics."""
