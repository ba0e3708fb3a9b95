"""The networks, the losses and the round, and acting from a live graph."""
