"""Settings for a run on logs, chosen on rows that the candidates were not trained on. No TensorFlow."""
