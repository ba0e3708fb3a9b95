"""TensorFlow Serving's REST API over an export folder. TensorFlow is imported only for a SavedModel."""
