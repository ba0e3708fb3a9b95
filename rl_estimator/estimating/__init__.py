"""What a policy would earn, from a log alone. docs/guides/estimates.md explains the method."""
