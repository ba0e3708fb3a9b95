"""From a command and a folder to all that a run needs."""
