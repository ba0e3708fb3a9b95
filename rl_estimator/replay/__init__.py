"""The store of raw steps, windows over it, and samplers. No TensorFlow."""
