"""Policies, exploration, collection and rollouts. No TensorFlow."""
