"""Each observation once, raw, in a ring for each environment.

A row holds an observation with the action and reward that led to it, so it is complete when written and
never changes. `age` counts its episode's steps: a step from one row to the next exists exactly where `age`
rises. An episode that ends without `terminated` was cut, and its targets bootstrap.
"""

from pathlib import Path
from typing import Any, Dict

import numpy as np

from rl_estimator.errors import require_memory
from rl_estimator.specs import Arrays, EnvSpec
from rl_estimator.storage.table import BOOKKEEPING_BYTES, Field, Table


def row_fields(spec: EnvSpec) -> Dict[str, Field]:
    return {
        **{field.name: Field(field.shape, field.dtype) for field in spec.inputs},
        "action": Field(spec.actions.agent_shape, spec.actions.agent_dtype),
        "reward": Field((), np.float32),
        "age": Field((), np.int32),
        "terminated": Field((), np.bool_),
    }


class Store:
    """A row's position counts the rows written to its stream before it, so positions are never reused.

    A core's state is kept only where sequences begin: at positions `n * state_every - state_lead`.
    """

    def __init__(
        self,
        spec: EnvSpec,
        capacity: int,
        streams: int,
        state_size: int = 0,
        state_every: int = 1,
        state_lead: int = 0,
    ) -> None:
        self.streams = streams
        self.length = capacity // streams + 1  # The newest row has no step yet.
        self.written = np.zeros(streams, np.int64)
        self._state_every = state_every
        self._state_lead = state_lead
        self._states_kept = self.length // state_every + 2 if state_size else 0
        fields = row_fields(spec)
        row_bytes = sum(field.nbytes for field in fields.values()) + BOOKKEEPING_BYTES
        self.nbytes = streams * (self.length * row_bytes + self._states_kept * state_size * 4)
        require_memory(self.nbytes, f"A replay of {capacity:,} steps", "Lower replay.capacity.")
        self._rows = Table(streams * self.length, fields)
        self._states = Table(streams * self._states_kept, {"state": Field((state_size,))})
        self.columns = self._rows.columns

    @property
    def oldest(self) -> np.ndarray:
        return np.maximum(self.written - self.length, 0)

    def slots(self, streams: Any, positions: np.ndarray) -> np.ndarray:
        slots = positions % self.length
        return slots if self.streams == 1 else slots + streams * self.length

    def write(self, stream: int, rows: Arrays) -> None:
        """Appends rows. With a core they also carry `state`: the core's, before it saw the row."""
        position, count = int(self.written[stream]), len(rows["age"])
        done = 0
        while done < count:  # A piece for each time that the ring comes round.
            start = (position + done) % self.length
            size = min(count - done, self.length - start)
            slot = stream * self.length + start
            piece = {name: rows[name][done : done + size] for name in self.columns}
            self._rows.write(slice(slot, slot + size), piece)
            done += size
        if self._states_kept:
            kept = np.arange(max(0, count - self.length), count)
            kept = kept[(position + kept + self._state_lead) % self._state_every == 0]
            self._states.write(self._state_slots(stream, position + kept), {"state": rows["state"][kept]})
        self.written[stream] = position + count

    def states(self, streams: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._states.columns["state"][self._state_slots(streams, positions)]

    def slots_since(self, positions: np.ndarray) -> np.ndarray:
        """The slots of the rows that are still kept, from these positions on."""
        starts = np.maximum(positions, self.oldest)
        return np.concatenate(
            [self.slots(s, np.arange(starts[s], self.written[s])) for s in range(self.streams)]
        )

    def save(self, folder: Path) -> Dict[str, Any]:
        return {
            "written": self.written.copy(),
            "rows": {"parts": self._rows.save(folder)},
            "states": {"parts": self._states.save(folder)},
        }

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self._rows.load(folder, state["rows"]["parts"])
        self._states.load(folder, state["states"]["parts"])
        self.written = np.array(state["written"], np.int64)

    def _state_slots(self, streams: Any, positions: np.ndarray) -> np.ndarray:
        return (
            streams * self._states_kept
            + (positions + self._state_lead) // self._state_every % self._states_kept
        )
