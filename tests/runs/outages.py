"""A simulator whose server can go down, and whose disk can fill."""

import resource
import sys
from pathlib import Path

from tests.cli.environments import NameTheBit

SERVED = f"{__name__}:Served"


class Served(NameTheBit):
    """While the file `down` says "server" or "disk", that fails for the runs of seeds and trials."""

    def __init__(self, down):
        super().__init__()
        self._down = Path(down)

    def step(self, action):
        if self._down.exists() and "pytest" not in sys.modules:
            if self._down.read_text() == "server":
                raise ConnectionRefusedError("The server is down.")
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        return super().step(action)
