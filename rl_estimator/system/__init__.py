"""Signals, child processes, the terminal, and TensorFlow's import and private API."""
