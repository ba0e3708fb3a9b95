"""Encoders, torsos and cores."""
