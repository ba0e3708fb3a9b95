"""A search for better settings, and a fair test of what it finds."""
