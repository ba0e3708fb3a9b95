"""Durable files: atomic writes, plain-data state and incrementally saved tables."""
