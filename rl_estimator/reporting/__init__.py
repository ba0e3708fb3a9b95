"""Reports, statistics over seeds, and videos. No TensorFlow."""
