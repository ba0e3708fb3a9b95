"""Actions as the agent sees them, whatever space they come from.

Any action is some choices, one for each discrete dimension, and some continuous values between -1 and 1.

| `kind` | The agent's action | Scores and masks |
|---|---|---|
| discrete | One int32 index over all combinations | One for each combination |
| multi_discrete | An int32 vector of choices | One for each choice of each dimension |
| continuous | A float32 vector | None |
| mixed | A float32 vector: the choices, then the continuous values | One for each choice of each dimension |
"""

import functools
import math
import operator
from dataclasses import asdict, dataclass
from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs.inputs import ACTION_MASK, Input, Path, part_names
from rl_estimator.specs.labels import codes_of

MAX_COMBINATIONS = 4096  # Up to here, several discrete dimensions are one index.


class _Cached:
    """A property that is computed once. These are asked for at every step."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else vars(owner).setdefault(self._compute.__name__, self._compute(owner))


class Part(NamedTuple):
    """One array of an action: an output of the export, and a column of an episode file."""

    name: str
    path: Path
    space: Any  # DiscreteActions or BoxActions.
    choices: slice  # Its share of the discrete dimensions...
    continuous: slice  # ...or of the continuous ones.


class Actions:
    """A subclass says what its parts are, and each part converts its own values."""

    def leaves(self) -> List[Tuple[Path, Any]]:
        return [((), self)]

    def assemble(self, values: List[Any]) -> Any:
        """The environment's action, from one value for each part."""
        return values[0]

    def to_json(self) -> Dict[str, Any]:
        raise NotImplementedError

    @_Cached
    def parts(self) -> List[Part]:
        leaves, parts, choices, continuous = self.leaves(), [], 0, 0
        for name, (path, space) in zip(part_names("action", [path for path, _ in leaves]), leaves):
            ends = choices + len(space.sizes), continuous + len(space.low)
            parts.append(Part(name, path, space, slice(choices, ends[0]), slice(continuous, ends[1])))
            choices, continuous = ends
        return parts

    @_Cached
    def choice_counts(self) -> Tuple[int, ...]:
        """For each discrete dimension."""
        return tuple(size for part in self.parts for size in part.space.sizes)

    @_Cached
    def choices(self) -> List[Any]:
        """The environment's value for each choice of each discrete dimension."""
        spaces = [part.space for part in self.parts]
        return [value for space in spaces for i in range(len(space.sizes)) for value in space.values_of(i)]

    @_Cached
    def dimensions(self) -> int:
        """The continuous ones."""
        return self.parts[-1].continuous.stop

    @_Cached
    def count(self) -> int:
        """The combinations of choices."""
        return functools.reduce(operator.mul, self.choice_counts, 1)

    @_Cached
    def kind(self) -> str:
        counts = self.choice_counts
        if self.dimensions:
            return "mixed" if counts else "continuous"
        is_few = sum(map(math.log2, counts)) < math.log2(MAX_COMBINATIONS + 0.5)
        return "discrete" if len(counts) == 1 or is_few else "multi_discrete"

    @_Cached
    def factors(self) -> Tuple[int, ...]:
        """The sizes of the choices that the agent makes."""
        return (self.count,) if self.kind == "discrete" else self.choice_counts

    @property
    def agent_shape(self) -> Tuple[int, ...]:
        return () if self.kind == "discrete" else (len(self.factors) + self.dimensions,)

    @property
    def agent_dtype(self) -> str:
        return "float32" if self.dimensions else "int32"

    def to_env(self, action: Any) -> Any:
        if self.kind == "discrete":
            action = np.unravel_index(action, self.choice_counts)
        action, count = np.asarray(action), len(self.choice_counts)
        choices, continuous = action[:count].astype(np.int64), action[count:]
        return self.assemble(
            [p.space.value(choices[p.choices], continuous[p.continuous]) for p in self.parts]
        )

    def batch_to_env(self, actions: np.ndarray) -> Any:
        """As a vector environment takes them: a Dict or Tuple holds a batch for each part."""
        if self.kind == "discrete":
            actions = np.stack(np.unravel_index(actions, self.choice_counts), axis=1)
        count = len(self.choice_counts)
        choices, continuous = actions[:, :count].astype(np.int64), actions[:, count:]
        return self.assemble(
            [p.space.values(choices[:, p.choices], continuous[:, p.continuous]) for p in self.parts]
        )

    def from_env(self, actions: Any) -> np.ndarray:
        """The agent's actions for a batch of the environment's. A Dict or Tuple holds a batch a part."""
        return self.join(
            [part.space.encode(_pick(actions, part.path, "action"), part.name) for part in self.parts]
        )

    def split(self, action: Any) -> List[Any]:
        """The environment's action as one value for each part."""
        return [_pick(action, part.path, "action") for part in self.parts]

    def join(self, encoded: List[np.ndarray]) -> np.ndarray:
        """The agent's actions, from what each part's `encode` gives."""
        order = sorted(range(len(encoded)), key=lambda index: not self.parts[index].space.sizes)
        columns = np.hstack([encoded[index] for index in order])
        if self.kind == "discrete":
            columns = np.ravel_multi_index(tuple(columns.T), self.choice_counts)
        return columns.astype(self.agent_dtype)

    def by_part(self, action: Any) -> Dict[str, Any]:
        """The environment's action, by the names of its parts."""
        whole = self.to_env(action)
        return {part.name: _pick(whole, part.path, "action") for part in self.parts}

    def continuous(self, actions: np.ndarray) -> np.ndarray:
        """The continuous dimensions of a batch of the agent's actions."""
        return actions.reshape(len(actions), -1)[:, len(self.factors) :]

    def places(self, actions: np.ndarray) -> np.ndarray:
        """Where the choices of a batch of the agent's actions stand among the scores, [batch, factors]."""
        return actions.reshape(len(actions), -1)[:, : len(self.factors)].astype(np.int64) + self._starts

    def random(self, random: np.random.Generator, mask: Optional[np.ndarray] = None) -> Any:
        """One of the agent's actions, with the same probability for all that the mask allows."""
        if self.kind == "discrete":
            if mask is None:
                return int(random.random() * self.count)
            allowed = np.flatnonzero(self.allowed(mask))
            return allowed[int(random.random() * len(allowed))]
        choices = np.zeros(0, np.int64)
        if self.factors and mask is None:
            choices = random.integers(self.factors)
        elif mask is not None:
            counts = np.add.reduceat(mask.astype(np.int64), self._starts)
            choices = np.flatnonzero(mask)[counts.cumsum() - counts + random.integers(counts)] - self._starts
        return np.concatenate([choices, random.uniform(-1, 1, self.dimensions)]).astype(self.agent_dtype)

    def combinations(self) -> np.ndarray:
        """For `discrete` actions: row i holds the choices of index i."""
        return np.stack(np.unravel_index(np.arange(self.count), self.choice_counts), axis=1)

    @_Cached
    def choice_columns(self) -> np.ndarray:
        """Row i gives the places of index i's choices, in a list of all the choices of all dimensions."""
        return self.combinations() + np.cumsum((0, *self.choice_counts[:-1]))

    def choice_matrix(self) -> np.ndarray:
        """[choices, combinations], with 1 where the combination makes that choice."""
        matrix = np.zeros((self.count, sum(self.choice_counts)), np.float32)
        np.put_along_axis(matrix, self.choice_columns, 1, axis=1)
        return matrix.T.copy()

    @property
    def mask_sizes(self) -> List[int]:
        """How many flags a mask may have."""
        return sorted({sum(self.factors), sum(self.choice_counts)} - {0})

    def mask_columns(self, mask_size: Optional[int]) -> Optional[np.ndarray]:
        """Where a mask by dimension must be turned into one by combination: the flags that each needs."""
        is_needed = len(self.factors) < len(self.choice_counts) and mask_size == sum(self.choice_counts)
        return self.choice_columns if is_needed else None

    def flat_mask(self, mask: Any, batched: bool = False) -> Any:
        """From gym's form, which has the action's structure and a mask for each dimension."""
        if isinstance(mask, Mapping) or (isinstance(mask, tuple) and not _is_flat(mask, batched)):
            masks = [_pick(mask, part.path, ACTION_MASK) for part in self.parts if part.space.sizes]
            try:
                return np.concatenate([flags for own in masks for flags in _by_dimension(own, batched)], -1)
            except ValueError:
                raise UserError("action_mask must hold a row of flags for each discrete dimension.") from None
        return mask

    def allowed(self, masks: np.ndarray) -> np.ndarray:
        """One mask, or a batch, with a flag for each of the agent's scores."""
        columns = self.mask_columns(masks.shape[-1])
        return masks if columns is None else masks[..., columns].all(axis=-1)

    def allows_any(self, masks: np.ndarray) -> np.ndarray:
        return np.logical_or.reduceat(self.allowed(masks), self._starts, axis=-1).all(axis=-1)

    def allows(self, masks: np.ndarray, actions: Any) -> np.ndarray:
        """For batches of masks and of the agent's actions."""
        places, columns = self.places(np.asarray(actions)), self.mask_columns(masks.shape[1])
        return np.take_along_axis(masks, places if columns is None else columns[places[:, 0]], 1).all(axis=1)

    @_Cached
    def _starts(self) -> np.ndarray:
        return np.cumsum((0, *self.factors))[:-1]


def _pick(whole: Any, path: Path, name: str) -> Any:
    for key in path:
        try:
            whole = whole[key]
        except (KeyError, IndexError, TypeError):
            raise UserError(
                f"{name} has no part {key!r}. Give it the structure of the action space."
            ) from None
    return whole


def _is_flat(mask: Tuple[Any, ...], batched: bool) -> bool:
    """True for a tuple of flags, or a batch of such."""
    first = mask[0] if mask else 0
    if batched and isinstance(first, (tuple, list, np.ndarray)) and len(first):
        first = first[0]
    return np.isscalar(first)


def _by_dimension(mask: Any, batched: bool) -> List[Any]:
    if isinstance(mask, tuple) and not _is_flat(mask, batched):
        return [flags for inner in mask for flags in _by_dimension(inner, batched)]
    return [mask]


@dataclass(frozen=True)
class DiscreteActions(Actions):
    """Discrete, MultiDiscrete or MultiBinary."""

    sizes: Tuple[int, ...]
    start: Tuple[int, ...]
    shape: Tuple[int, ...] = ()
    dtype: str = "int64"
    labels: Tuple[Tuple[Any, ...], ...] = ()  # A log's own values, for each dimension.

    low = high = ()

    def to_env(self, action: Any) -> Any:
        return super().to_env(action) if self.shape or self.labels else int(action) + self.start[0]

    def batch_to_env(self, actions: np.ndarray) -> Any:
        return (
            super().batch_to_env(actions)
            if self.shape or self.labels
            else actions.astype(np.int64) + self.start[0]
        )

    def value(self, choices: np.ndarray, continuous: np.ndarray) -> Any:
        if self.labels:
            own = [labels[choice] for labels, choice in zip(self.labels, choices)]
            return np.reshape(own, self.shape) if self.shape else own[0]
        values = choices + self.start
        return values.astype(self.dtype).reshape(self.shape) if self.shape else int(values[0])

    def values(self, choices: np.ndarray, continuous: np.ndarray) -> np.ndarray:
        if self.labels:
            return np.array([self.value(row, continuous) for row in choices])
        return (choices + self.start).astype(self.dtype).reshape(-1, *self.shape)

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

    def value(self, choices: np.ndarray, continuous: np.ndarray) -> np.ndarray:
        return self.to_env(continuous)

    def values(self, choices: np.ndarray, continuous: np.ndarray) -> np.ndarray:
        low, high = np.array(self.low), np.array(self.high)
        values = np.clip(low + (continuous.astype(np.float64) + 1) * (high - low) / 2, low, high)
        values = values if self.dtype.startswith("float") else values.round()
        return values.astype(self.dtype).reshape(-1, *self.shape)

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
    """Without the keys that only a table gives, where they are empty."""
    of_tables = ("labels", "other", "fill", "gaps", "log_units")
    return {key: value for key, value in asdict(space).items() if key not in of_tables or value}


def with_tuples(values: Dict[str, Any]) -> Dict[str, Any]:
    return {key: _as_tuple(value) for key, value in values.items()}


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value
