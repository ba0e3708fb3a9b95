"""The defaults' scores."""
