"""Sampling in proportion to priority (Schaul et al., 2016)."""

from pathlib import Path
from typing import Any, Dict, Tuple

import numpy as np

from rl_estimator.storage.table import Field, Table

MIN_ERROR = 1e-6  # Keeps an item with no error from never being drawn again.


class SumTree:
    """Each node is recomputed from its children, so the tree depends on its leaves, not on their history."""

    def __init__(self, size: int) -> None:
        self._depth = max(1, (size - 1).bit_length())
        self._nodes = np.zeros(2 << self._depth)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def set(self, leaves: np.ndarray, values: Any) -> None:
        nodes = self._nodes
        index = leaves + (1 << self._depth)
        nodes[index] = values
        for level in range(self._depth - 1, -1, -1):
            first = 1 << level
            if first <= 8 * len(leaves):  # A whole level is quicker than that many scattered nodes.
                np.add(
                    nodes[2 * first : 4 * first : 2],
                    nodes[2 * first + 1 : 4 * first : 2],
                    nodes[first : 2 * first],
                )
            else:
                index >>= 1
                left = index << 1
                nodes[index] = nodes.take(left) + nodes.take(left + 1)

    def find(self, masses: np.ndarray) -> np.ndarray:
        """For each mass in [0, total), the leaf whose share of the running sum holds it."""
        masses = np.array(masses, np.float64)
        index = np.ones(masses.shape, np.int64)
        for _ in range(self._depth):
            index <<= 1
            left = self._nodes.take(index)
            right = masses >= left
            masses -= left * right
            index += right
        return index - (1 << self._depth)


class Priorities:
    """One priority a slot. Zero means that the slot is never drawn."""

    def __init__(self, size: int, exponent: float) -> None:
        self._exponent = exponent
        self._table = Table(size, {"priority": Field((), np.float32)})
        self._tree = SumTree(size)
        self._highest = 1.0
        self._count = 0

    def __len__(self) -> int:
        """How many slots can be drawn."""
        return self._count

    @property
    def values(self) -> np.ndarray:
        return self._table.columns["priority"]

    def renew(self, slots: np.ndarray, usable: Any = True) -> None:
        """Gives distinct slots the highest priority so far, or none where not `usable`."""
        self._count -= np.count_nonzero(self.values[slots])
        self._set(slots, np.float32(self._highest) * np.broadcast_to(usable, slots.shape))
        self._count += np.count_nonzero(self.values[slots])

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        """Sets the priorities of drawable slots from their errors. Of repeats, the last counts."""
        live = self.values[slots] > 0
        if live.any():
            priorities = _storable((np.abs(errors[live]).astype(np.float64) + MIN_ERROR) ** self._exponent)
            self._highest = max(self._highest, float(priorities.max()))
            self._set(slots[live], priorities)

    def draw(
        self, shape: Tuple[int, ...], importance_exponent: float, random: np.random.Generator
    ) -> Tuple[np.ndarray, np.ndarray]:
        """Slots and their importance weights. The last axis is a batch, whose largest weight is 1."""
        if not self._count:
            raise ValueError("There is nothing to draw.")
        slots = np.empty(shape, np.int64)
        redraw = np.ones(shape, bool)
        while redraw.any():  # Rounding can, very rarely, lead to an empty leaf.
            slots[redraw] = self._tree.find(random.random(np.count_nonzero(redraw)) * self._tree.total)
            slots = np.minimum(slots, self._table.size - 1)
            priorities = self.values[slots]
            redraw = priorities == 0
        weights = (priorities.min(axis=-1, keepdims=True) / priorities) ** np.float32(importance_exponent)
        return slots, weights

    def save(self, folder: Path) -> Dict[str, Any]:
        return {"parts": self._table.save(folder), "highest": self._highest, "exponent": self._exponent}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self._table.load(folder, state["parts"])
        self._highest = state["highest"]
        earlier = state.get("exponent", self._exponent)
        if earlier not in (self._exponent, 0):  # At 0 all are 1, which they are at any power.
            live, power = np.flatnonzero(self.values), self._exponent / earlier
            self._table.write(live, {"priority": _storable(self.values[live].astype(np.float64) ** power)})
            self._highest = float(_storable(np.float64(self._highest) ** power))
        self._count = np.count_nonzero(self.values)
        self._tree.set(np.arange(self._table.size), self.values)

    def _set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._table.write(slots, {"priority": priorities})
        self._tree.set(slots, self.values[slots])


def _storable(priorities: Any) -> Any:
    return priorities.clip(1e-30, 1e30).astype(np.float32)
