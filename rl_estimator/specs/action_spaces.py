"""The kinds of action space. The first two are parts, and the third holds parts."""

from dataclasses import asdict, dataclass
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs.actions import Actions
from rl_estimator.specs.inputs import Input, Path
from rl_estimator.specs.labels import codes_of


@dataclass(frozen=True)
class DiscreteActions(Actions):
    """Discrete, MultiDiscrete or MultiBinary."""

    sizes: Tuple[int, ...]
    start: Tuple[int, ...]
    shape: Tuple[int, ...] = ()
    dtype: str = "int64"
    labels: Tuple[Tuple[Any, ...], ...] = ()  # A log's own values, words or numbers, for each dimension.

    low = high = ()

    def to_env(self, action: Any) -> Any:
        return super().to_env(action) if self.shape or self.labels else int(action) + self.start[0]

    def value(self, choices: np.ndarray, numbers: np.ndarray) -> Any:
        if self.labels:
            own = [labels[choice] for labels, choice in zip(self.labels, choices)]
            return np.reshape(own, self.shape) if self.shape else own[0]
        values = choices + self.start
        return values.astype(self.dtype).reshape(self.shape) if self.shape else int(values[0])

    def values_of(self, dimension: int) -> Sequence[Any]:
        start = self.start[dimension]
        return self.labels[dimension] if self.labels else range(start, start + self.sizes[dimension])

    def encode(self, values: Any, name: str) -> np.ndarray:
        """The choices in a batch of the environment's values."""
        if self.labels and np.shape(values)[1:] == self.shape:
            columns = np.reshape(values, (len(values), -1)).T
            codes = [codes_of(column, labels, name) for column, labels in zip(columns, self.labels)]
            values = np.stack(codes, axis=1).reshape(np.shape(values))
        checked = Input(name, "categorical", self.shape, "int64", sizes=self.sizes, start=self.start)
        return (checked.convert(values, batched=True).reshape(-1, len(self.sizes)) - self.start).astype(
            np.int32
        )

    def to_json(self) -> Dict[str, Any]:
        return {"kind": "discrete", **stored_fields(self)}


@dataclass(frozen=True)
class BoxActions(Actions):
    """A bounded Box."""

    low: Tuple[float, ...]
    high: Tuple[float, ...]
    shape: Tuple[int, ...]
    dtype: str = "float32"

    sizes = ()

    def to_env(self, action: np.ndarray) -> np.ndarray:
        # Plain floats beat NumPy on the few numbers of an action.
        values = []
        for value, low, high in zip(action.tolist(), self.low, self.high):
            value = low + (value + 1) * (high - low) / 2
            values.append(low if value < low else high if value > high else value)
        if not self.dtype.startswith("float"):
            values = [round(value) for value in values]
        array = np.array(values, self.dtype)
        return array if len(self.shape) == 1 else array.reshape(self.shape)

    def value(self, choices: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return self.to_env(numbers)

    def encode(self, values: Any, name: str) -> np.ndarray:
        """A batch of the environment's values, on the ±1 scale."""
        values = Input(name, "box", self.shape, "float64").convert(values, batched=True)
        low, high = np.array(self.low), np.array(self.high)
        unit = 2 * (values.reshape(-1, len(low)) - low) / np.where(high > low, high - low, 1) - 1
        if (np.abs(unit) > 1.001).any():
            raise UserError(
                f"{name} holds {values.ravel()[np.abs(unit).argmax()]}, outside the action bounds."
            )
        return np.clip(unit, -1, 1).astype(np.float32)

    def to_json(self) -> Dict[str, Any]:
        return {"kind": "box", **asdict(self)}


@dataclass(frozen=True)
class NestedActions(Actions):
    """A Dict, or without `keys` a Tuple."""

    members: Tuple[Actions, ...]
    keys: Optional[Path] = None

    def leaves(self) -> List[Tuple[Path, Any]]:
        named = zip(self.keys or range(len(self.members)), self.members)
        return [((key, *path), space) for key, member in named for path, space in member.leaves()]

    def assemble(self, values: List[Any]) -> Any:
        rest = iter(values)
        own = [member.assemble([next(rest) for _ in member.parts]) for member in self.members]
        return tuple(own) if self.keys is None else dict(zip(self.keys, own))

    def to_json(self) -> Dict[str, Any]:
        return {"kind": "nested", "members": [member.to_json() for member in self.members], "keys": self.keys}


def actions_from_json(data: Dict[str, Any]) -> Actions:
    fields = with_tuples(data)
    kind = fields.pop("kind")
    if kind == "nested":
        return NestedActions(tuple(map(actions_from_json, fields["members"])), fields["keys"])
    return (DiscreteActions if kind == "discrete" else BoxActions)(**fields)


def stored_fields(space: Any) -> Dict[str, Any]:
    """Without labels where there are none, since release 0.1.0 does not know the key."""
    return {key: value for key, value in asdict(space).items() if key != "labels" or value}


def with_tuples(values: Dict[str, Any]) -> Dict[str, Any]:
    return {key: _as_tuple(value) for key, value in values.items()}


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value
