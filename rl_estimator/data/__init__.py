"""Logs: tables, Minari's and D4RL's data sets, and our episode files. No TensorFlow."""
