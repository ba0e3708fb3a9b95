"""A simulator whose server can go down."""

import os
import sys

from tests.cli.environments import NameTheBit

SERVED = f"{__name__}:Served"


class Served(NameTheBit):
    """While the file `down` exists, it fails in the processes of seeds and trials."""

    def __init__(self, down):
        super().__init__()
        self._down = down

    def step(self, action):
        if os.path.exists(self._down) and "pytest" not in sys.modules:
            raise ConnectionRefusedError("The server is down.")
        return super().step(action)
