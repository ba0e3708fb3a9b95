"""Replay outside the graph: the trainer's episodes, and the memories for a `model_fn` of your own."""
