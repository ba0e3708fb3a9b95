"""Gym adapters and small built-in tasks. No TensorFlow."""
