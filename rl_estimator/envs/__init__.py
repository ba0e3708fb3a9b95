"""One batched interface over gym, gymnasium, vectors and workers; and the built-in tasks."""
