"""What a policy would earn, estimated from a log."""
