"""Collecting, and several seeds, on Ray."""
