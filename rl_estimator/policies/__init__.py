"""Trained policies: in Python, as exports, and behind a server."""
