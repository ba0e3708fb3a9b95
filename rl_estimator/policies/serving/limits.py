"""What a client may take of the server. docs/guides/deployment.md states each figure."""

from typing import NamedTuple

SMALL_BODY_BYTES = 64 << 10  # Below this, handing the work to a thread costs more than the work.
LARGE_BODY_BYTES = 1 << 20  # From here on, bodies are parsed one at a time.
HELD_BODIES = 16  # All bodies that are not small, together, in units of the largest.
HEADER_BYTES = 64 << 10
CONNECTIONS = 4096
SLOWEST_BYTES_PER_SECOND = 1024
IDLE_SECONDS = 600  # An environment may take its time between two steps.
DRAIN_SECONDS = 5
STOP_SECONDS = 10


class Limits(NamedTuple):
    """Those that flags set."""

    body_bytes: int
    batch: int
    stall_seconds: int
