"""Episode files: writing them, and reading them within checked sizes. No TensorFlow."""
