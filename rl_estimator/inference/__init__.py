"""Acting from a live graph."""
