"""Flags and one call each. The only readers of flags."""
