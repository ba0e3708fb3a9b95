"""The presets' scores."""
