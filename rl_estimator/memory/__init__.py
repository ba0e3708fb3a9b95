"""Experience outside the graph. base.py has the contract that all three memories keep."""
