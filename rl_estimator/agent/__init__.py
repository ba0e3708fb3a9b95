"""Joins encoder, torso, core and head. The only place that knows of time, padding and weight copies."""
