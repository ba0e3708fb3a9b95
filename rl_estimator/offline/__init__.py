"""Logs: how they are read, and what can be estimated from them."""
