"""What a policy would earn, from a log alone. docs/estimates.md explains the method."""
