"""What an environment gives and takes, as plain data: enough to check, store and serve it without gym."""

import functools
import operator
import re
from dataclasses import asdict, dataclass
from typing import Any, Dict, List, Optional, Tuple, Union

import numpy as np

from rl_estimator.arrays import Arrays, to_array
from rl_estimator.errors import UserError

ACTION_MASK = "action_mask"


@dataclass(frozen=True)
class Input:
    """One array of an observation: an input of the export, and a column of replay."""

    name: str
    kind: str  # box, image, categorical, binary or mask
    shape: Tuple[int, ...]
    dtype: str
    path: Tuple[Union[str, int], ...] = ()  # The keys that lead to it inside a Dict or Tuple.
    sizes: Tuple[int, ...] = ()  # Categorical: how many values each element takes.
    start: Tuple[int, ...] = ()  # Categorical: the lowest of them.
    scale: float = 1.0  # Image: its brightest value.

    def convert(self, value: Any, batched: bool = False) -> np.ndarray:
        """A checked copy of one value, or of a batch of them."""
        if self.kind == "box" and not batched and type(value) is np.ndarray and value.dtype == self.dtype:
            if value.shape == self.shape and float(np.vdot(value, value)) < 1e30:
                return value.copy()
        elif (
            self.kind == "categorical"
            and not (batched or self.shape)
            and type(value) in (int, bool, np.int64)
        ):
            if 0 <= value - self.start[0] < self.sizes[0]:
                return np.array(value, self.dtype)
        array = to_array(value, self.dtype, self.name)
        shape = (array.shape[:1] or (1,)) + self.shape if batched else self.shape
        if array.shape != shape:
            # A bare number for shape (1,), or a column for a row, holds the same values in the same order.
            if batched or [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
                wanted = ["batch", *self.shape] if batched else list(self.shape)
                raise UserError(f"{self.name} has shape {list(array.shape)}. It must be {wanted}.")
            array = array.reshape(shape)
        if self.kind == "categorical":
            offsets = array.reshape(-1, len(self.sizes)) - self.start
            outside = (offsets < 0) | (offsets >= self.sizes)
            if outside.any():
                row, column = np.argwhere(outside)[0]
                low, size = self.start[column], self.sizes[column]
                raise UserError(
                    f"{self.name} holds {offsets[row, column] + low}, "
                    f"outside its range {low} to {low + size - 1}."
                )
        elif self.kind == "binary" and ((array != 0) & (array != 1)).any():
            raise UserError(f"{self.name} holds {array[(array != 0) & (array != 1)][0]}. It must be 0 or 1.")
        return array

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            try:
                observation = observation[key]
            except (KeyError, IndexError, TypeError):
                raise UserError(f"The observation has no part {key!r}, which {self.name} needs.") from None
        return observation


def input_name(path: Tuple[Union[str, int], ...]) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(["observation", *map(str, path)]))


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete or MultiDiscrete. The agent sees one index over all the combinations."""

    sizes: Tuple[int, ...]
    start: Tuple[int, ...]
    shape: Tuple[int, ...] = ()
    dtype: str = "int64"

    agent_shape = ()
    agent_dtype = "int32"

    @property
    def count(self) -> int:
        return functools.reduce(operator.mul, self.sizes)

    def table(self) -> np.ndarray:
        """Row i is the environment's action for index i."""
        choices = np.stack(np.unravel_index(np.arange(self.count), self.sizes), axis=1)
        return (choices + self.start).reshape((self.count, *self.shape)).astype(np.int64)

    def choice_columns(self) -> np.ndarray:
        """Row i gives the places of action i's choices, in a list of all the choices of all dimensions."""
        return self.table().reshape(self.count, -1) - self.start + np.cumsum((0, *self.sizes[:-1]))

    def choice_matrix(self) -> np.ndarray:
        """[choices, actions], with 1 where the action makes that choice."""
        matrix = np.zeros((self.count, sum(self.sizes)), np.float32)
        np.put_along_axis(matrix, self.choice_columns(), 1, axis=1)
        return matrix.T.copy()

    def to_env(self, index: Any) -> Any:
        if not self.shape:
            return int(index) + self.start[0]
        choices = np.add(np.unravel_index(index, self.sizes), self.start)
        return choices.astype(self.dtype).reshape(self.shape)

    def from_env(self, actions: Any) -> np.ndarray:
        """Indices for a batch of the environment's actions."""
        checked = Input("action", "categorical", self.shape, "int64", sizes=self.sizes, start=self.start)
        offsets = checked.convert(actions, batched=True).reshape(-1, len(self.sizes)) - self.start
        return np.ravel_multi_index(tuple(offsets.T), self.sizes).astype(np.int32)

    def mask_columns(self, mask_size: int) -> Optional[np.ndarray]:
        """For a mask with one flag for each choice of each dimension, the flags that index i needs."""
        return _mask_columns(self, mask_size)

    def allowed(self, mask: np.ndarray) -> np.ndarray:
        """The indices that one mask allows."""
        columns = self.mask_columns(len(mask))
        return np.flatnonzero(mask if columns is None else mask[columns].all(axis=1))


@functools.lru_cache(maxsize=8)  # It is asked for at every step.
def _mask_columns(actions: DiscreteActions, mask_size: int) -> Optional[np.ndarray]:
    sizes = actions.sizes
    if mask_size == actions.count and (len(sizes) == 1 or mask_size != sum(sizes)):
        return None
    return actions.choice_columns()


@dataclass(frozen=True)
class BoxActions:
    """A bounded Box. The agent sees a flat vector between -1 and 1."""

    low: Tuple[float, ...]
    high: Tuple[float, ...]
    shape: Tuple[int, ...]
    dtype: str = "float32"

    agent_dtype = "float32"

    @property
    def agent_shape(self) -> Tuple[int, ...]:
        return (len(self.low),)

    def to_env(self, unit: np.ndarray) -> np.ndarray:
        # Plain floats beat NumPy on the few numbers of an action.
        values = []
        for value, low, high in zip(unit.tolist(), self.low, self.high):
            value = low + (value + 1) * (high - low) / 2
            values.append(low if value < low else high if value > high else value)
        if not self.dtype.startswith("float"):
            values = [round(value) for value in values]
        action = np.array(values, self.dtype)
        return action if len(self.shape) == 1 else action.reshape(self.shape)

    def from_env(self, actions: Any) -> np.ndarray:
        values = Input("action", "box", self.shape, "float64").convert(actions, batched=True)
        low, high = np.array(self.low), np.array(self.high)
        unit = 2 * (values.reshape(-1, len(low)) - low) / np.where(high > low, high - low, 1) - 1
        if (np.abs(unit) > 1.001).any():
            raise UserError(
                f"action holds {values.ravel()[np.abs(unit).argmax()]}, outside the action bounds."
            )
        return np.clip(unit, -1, 1).astype(np.float32)


Actions = Union[DiscreteActions, BoxActions]


@dataclass(frozen=True)
class EnvSpec:
    inputs: Tuple[Input, ...]  # A mask with an empty path comes from `info`.
    actions: Actions

    @property
    def observations(self) -> List[Input]:
        return [field for field in self.inputs if field.kind != "mask"]

    @property
    def mask(self) -> Optional[Input]:
        return next((field for field in self.inputs if field.kind == "mask"), None)

    @property
    def has_images(self) -> bool:
        return any(field.kind == "image" for field in self.inputs)

    def flatten(self, observation: Any, action_mask: Any = None, batched: bool = False) -> Arrays:
        """Checked copies of an observation's arrays, by input name."""
        arrays = {}
        for field in self.inputs:
            if field.kind == "mask" and (action_mask is not None or not field.path):
                if action_mask is None:
                    raise UserError("action_mask is missing. It must come with every observation.")
                value = action_mask
            else:
                value = field.pick(observation)
            if (
                field.kind == "mask"
                and isinstance(value, tuple)
                and value
                and np.ndim(value[0]) == 1 + batched
            ):
                value = np.concatenate(value, axis=-1)  # gym's form for MultiDiscrete: a mask a dimension.
            arrays[field.name] = field.convert(value, batched)
        return arrays

    def to_json(self) -> Dict[str, Any]:
        kind = "discrete" if isinstance(self.actions, DiscreteActions) else "box"
        return {
            "inputs": [asdict(field) for field in self.inputs],
            "actions": {"kind": kind, **asdict(self.actions)},
        }

    @classmethod
    def from_json(cls, data: Dict[str, Any]) -> "EnvSpec":
        def frozen(values: Dict[str, Any]) -> Dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

        actions = frozen(data["actions"])
        actions_type = DiscreteActions if actions.pop("kind") == "discrete" else BoxActions
        return cls(tuple(Input(**frozen(field)) for field in data["inputs"]), actions_type(**actions))
