"""Turns SIGTERM and Ctrl-C into a request to save and stop."""

import contextlib
import signal
import threading
from typing import Any, Dict, Iterator

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Interrupts:
    """Inside `with`, a signal is only noted. Leaving raises it, as KeyboardInterrupt or SystemExit."""

    def __init__(self) -> None:
        self._received = 0
        self._waits = True
        self._earlier: Dict[int, Any] = {}

    def pending(self) -> bool:
        return self._received != 0

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For slow work that leaves nothing to save, such as loading a checkpoint."""
        self._waits = False
        try:
            self._take_effect()
            yield
        finally:
            self._waits = True

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._earlier = {number: signal.signal(number, self._note) for number in _SIGNALS}
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if error_type is None:
            self._take_effect()

    def _take_effect(self) -> None:
        if self._received == signal.SIGINT:
            raise KeyboardInterrupt
        if self._received:
            raise SystemExit(128 + self._received)

    def _note(self, number: int, frame: Any) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait, say for an environment that hangs.
        self._received = number
        if not self._waits:
            self._take_effect()
