"""Writing exports, and opening them again."""
