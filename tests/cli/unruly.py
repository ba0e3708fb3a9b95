"""An environment that exits, hangs or crashes, and that starts processes of its own."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.cli.environments import NameTheBit

UNRULY = f"{__name__}:Unruly"
_FOR_EVER = 600


class Unruly(NameTheBit):
    """Does `fault` in call number `call` of the method `where`, and only while the file `armed` exists.

    The folder `notes` gets a file named by the id of each process, and `fault` when that begins.
    """

    def __init__(self, fault=None, where="step", call=1, armed=None, notes=None, children=(), ballast=None):
        super().__init__()
        self._misdeed, self._where, self._calls_left = fault, where, call
        self._armed, self._notes, self._children = armed, notes, list(children)
        self._enter("constructor")

    def reset(self, *, seed=None, options=None):
        self._enter("reset")
        return super().reset(seed=seed)

    def step(self, action):
        while self._children:
            self._note(os.getpid())
            self._note(_start(self._children.pop()))
        self._enter("step")
        return super().step(action)

    def close(self):
        self._enter("close")

    def _note(self, name):
        if self._notes:
            Path(self._notes, str(name)).touch()

    def _enter(self, method):
        self._calls_left -= method == self._where
        if method != self._where or self._calls_left or (self._armed and not os.path.exists(self._armed)):
            return
        self._note("fault")
        if self._misdeed == "exit":
            sys.exit()
        elif self._misdeed == "vanish":
            os._exit(0)
        elif self._misdeed == "segfault":
            ctypes.string_at(0)
        elif self._misdeed == "hang":
            time.sleep(_FOR_EVER)
        while self._misdeed == "hang in C":  # Holds the GIL, and goes back to sleep after a signal.
            lock = ctypes.create_string_buffer(128)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(lock)


def _start(kind):
    if kind == "fork":
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[_FOR_EVER])
        child.start()
        return child.pid
    return subprocess.Popen(["sleep", str(_FOR_EVER)], start_new_session=kind == "session").pid


def noted_processes(notes):
    return [int(path.name) for path in notes.iterdir() if path.name.isdigit()]
