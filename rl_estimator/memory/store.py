"""Each observation once, raw, in a ring for each environment.

A row holds an observation with the action and reward that led to it, so it is complete when written and
never changes. `age` counts its episode's steps: a step from one row to the next exists exactly where `age`
rises. An episode that ends without `terminated` was cut, and its targets bootstrap.
"""

from pathlib import Path
from typing import Any, Dict, Tuple

import numpy as np

from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.table import BOOKKEEPING_BYTES, Field, Table
from rl_estimator.system.ram import require_ram

COSTS = "costs"  # Beside the reward, a number for each of `train.limits`.
# What the baseline would do at the row's observation, and 1 where it was asked. Other rows leave both at 0.
BASELINE_ACTION, BASELINE_WEIGHT = "baseline_action", "baseline_weight"
_FOR_A_ROUND = (
    "The episodes of one round",
    "Lower train.collect_steps, or start anew with a lower env.num_envs or env.max_episode_steps.",
)


def row_fields(spec: EnvSpec, limits: int = 0) -> Dict[str, Field]:
    action = Field(spec.actions.agent_shape, spec.actions.agent_dtype)
    return {
        **({BASELINE_ACTION: action, BASELINE_WEIGHT: Field((), np.float32)} if spec.has_baseline else {}),
        **{field.name: Field(field.shape, field.dtype) for field in spec.inputs},
        **{part.column: Field(part.shape, np.float64) for part in (spec.goals.info if spec.goals else ())},
        "action": action,
        "reward": Field((), np.float32),
        **({COSTS: Field((limits,), np.float32)} if limits else {}),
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
        limits: int = 0,
    ) -> None:
        self.streams = streams
        self.written = np.zeros(streams, np.int64)
        self._fields = row_fields(spec, limits)
        self._state_size = state_size
        self._state_every = state_every
        self._state_lead = state_lead
        # The newest row has no step yet.
        self._allocate(capacity // streams + 1, f"A replay of {capacity:,} steps", "Lower replay.capacity.")

    @property
    def oldest(self) -> np.ndarray:
        return np.maximum(self.written - self.length, 0)

    def slots(self, streams: Any, positions: np.ndarray) -> np.ndarray:
        slots = positions % self.length
        return slots if self.streams == 1 else slots + streams * self.length

    def write(self, stream: int, rows: Arrays) -> None:
        """Appends rows. They may also carry `state`: the core's, before it saw the row."""
        position, count = int(self.written[stream]), len(rows["age"])
        done = 0
        while done < count:  # A piece for each time that the ring comes round.
            start = (position + done) % self.length
            size = min(count - done, self.length - start)
            slot = stream * self.length + start
            piece = {name: rows[name][done : done + size] for name in self.columns if name in rows}
            self._rows.write(slice(slot, slot + size), piece)
            done += size
        if self._states_kept and "state" in rows:
            last = np.arange(max(0, count - self.length), count)
            self.write_states(np.full(len(last), stream), position + last, rows["state"][last])
        self.written[stream] = position + count

    def write_states(self, streams: np.ndarray, positions: np.ndarray, states: np.ndarray) -> None:
        """Keeps those at which a sequence begins."""
        if self._states_kept:
            kept = (positions + self._state_lead) % self._state_every == 0
            self._states.write(self._state_slots(streams[kept], positions[kept]), {"state": states[kept]})

    def grow(self, length: int) -> None:
        """Makes each ring longer, and keeps what it holds."""
        kept = [np.arange(first, end) for first, end in zip(self.oldest, self.written)]
        streams, positions = np.repeat(np.arange(self.streams), [*map(len, kept)]), np.concatenate(kept)
        rows = {name: column[self.slots(streams, positions)] for name, column in self.columns.items()}
        has_state = ((positions + self._state_lead) % self._state_every == 0) & bool(self._states_kept)
        starts = streams[has_state], positions[has_state]
        states = self.states(*starts) if self._states_kept else None
        self._allocate(length, *_FOR_A_ROUND)
        self._rows.write(self.slots(streams, positions), rows)
        if states is not None:
            self._states.write(self._state_slots(*starts), {"state": states})

    def states(self, streams: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._states.columns["state"][self._state_slots(streams, positions)]

    def slots_since(self, positions: np.ndarray) -> np.ndarray:
        """The slots of the rows that are still kept, from these positions on."""
        starts = np.maximum(positions, self.oldest)
        return np.concatenate(
            [self.slots(s, np.arange(starts[s], self.written[s])) for s in range(self.streams)]
        )

    def steps_since(self, positions: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """The streams and positions of the rows, from these on, that end a step which is kept whole."""
        starts = np.maximum(positions, self.oldest + 1)
        rows = [np.arange(start, end) for start, end in zip(starts, self.written)]
        streams, ends = np.repeat(np.arange(self.streams), [*map(len, rows)]), np.concatenate(rows)
        is_step = self.columns["age"][self.slots(streams, ends)] > 0
        return streams[is_step], ends[is_step]

    def save(self, folder: Path) -> Dict[str, Any]:
        return {
            "length": self.length,
            "written": self.written.copy(),
            "rows": {"parts": self._rows.save(folder)},
            "states": {"parts": self._states.save(folder)},
        }

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        if state.get("length", self.length) != self.length:
            self._allocate(state["length"], *_FOR_A_ROUND)
        self._rows.load(folder, state["rows"]["parts"])
        self._states.load(folder, state["states"]["parts"])
        self.written = np.array(state["written"], np.int64)

    def _allocate(self, length: int, what: str, remedy: str) -> None:
        states_kept = length // self._state_every + 2 if self._state_size else 0
        row_bytes = sum(field.nbytes for field in self._fields.values()) + BOOKKEEPING_BYTES
        self.nbytes = self.streams * (length * row_bytes + states_kept * self._state_size * 4)
        require_ram(self.nbytes, what, remedy)
        self.length, self._states_kept = length, states_kept
        self._rows = Table(self.streams * length, self._fields)
        self._states = Table(self.streams * states_kept, {"state": Field((self._state_size,))})
        self.columns = self._rows.columns

    def _state_slots(self, streams: Any, positions: np.ndarray) -> np.ndarray:
        return (
            streams * self._states_kept
            + (positions + self._state_lead) // self._state_every % self._states_kept
        )
