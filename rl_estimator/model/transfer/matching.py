"""Which part of an old run's spaces each part of a new run's is. Names and values decide, not places."""

from typing import Any, Callable, Dict, List, NamedTuple, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs import Actions, EnvSpec, Input
from rl_estimator.specs.inputs import dotted
from rl_estimator.specs.labels import plain

NEW = -1  # The place of a member that the old run lacked.
_OTHER = "\0other"  # No table holds this label.
_REMEDY = "Give the task the old spaces, or leave out train.warm_start_from."

OnGuess = Callable[[str], None]  # Hears of a part that is matched though its name or its labels differ.


class Members(NamedTuple):
    """The categories or choices of one discrete dimension."""

    dimension: int  # Among the old ones.
    places: np.ndarray  # Of each new member among the old members, or NEW.


class InputMatch(NamedTuple):
    old: Input
    new: Input
    members: List[Members]  # If it is categorical.
    elements: np.ndarray  # Otherwise: the old place of each element.

    @property
    def is_same(self) -> bool:
        same_flags = self.old.gaps == self.new.gaps
        return _are_same(self.members, self.old.sizes) and _is_in_order(self.elements) and same_flags

    @property
    def flags(self) -> List[int]:
        """For each new flag of a missing element: its place among the old ones, or NEW."""
        elements = [self.elements[element] for element in self.new.gaps]
        return [self.old.gaps.index(own) if own in self.old.gaps else NEW for own in elements]


class ActionMatch(NamedTuple):
    old: Actions
    new: Actions
    members: List[Members]
    dimensions: np.ndarray  # The old place of each continuous dimension.
    # On the ±1 scale, an old action a is the new action a * scale + offset.
    scale: np.ndarray
    offset: np.ndarray

    @property
    def has_same_bounds(self) -> bool:
        return bool((self.scale == 1).all() and not self.offset.any())

    @property
    def is_same(self) -> bool:
        same_choices = _are_same(self.members, self.old.choice_counts)
        return same_choices and _is_in_order(self.dimensions) and self.has_same_bounds

    @property
    def has_new_choices(self) -> bool:
        return any(NEW in own.places for own in self.members)

    @property
    def known_share(self) -> float:
        """Of the new range that the old one covers, in the dimension where that is least."""
        covered = np.minimum(self.offset + self.scale, 1) - np.maximum(self.offset - self.scale, -1)
        return float(covered.min(initial=2) / 2)

    @property
    def has_new_range(self) -> bool:
        return self.known_share < 1 - 1e-6


def match_inputs(old: EnvSpec, new: EnvSpec, on_guess: OnGuess = lambda guess: None) -> List[InputMatch]:
    """In the order of the new observation."""
    old_names, names = ([dotted(field.path) for field in spec.observations] for spec in (old, new))
    order = _order("observation's parts", old_names, names, on_guess)
    return [
        _match_input(old.observations[i], field, old, new, on_guess)
        for i, field in zip(order, new.observations)
    ]


def match_actions(old: Actions, new: Actions, on_guess: OnGuess = lambda guess: None) -> ActionMatch:
    old_choices, new_choices = _choices(old), _choices(new)
    order = _order("action's discrete dimensions", list(old_choices), list(new_choices), on_guess)
    members = []
    for dimension, (name, values) in zip(order, new_choices.items()):
        before = list(old_choices.values())[dimension]
        members.append(Members(dimension, _places(name, before, values, on_guess)))
        if (members[-1].places == NEW).all():
            raise UserError(
                f"{name} was one of {_listed(before)}, and is one of {_listed(values)}. {_REMEDY}"
            )

    old_bounds, new_bounds = _bounds(old), _bounds(new)
    order = _order("action's continuous dimensions", list(old_bounds), list(new_bounds), on_guess)
    dimensions = np.array(order, int)
    old_low, old_high = np.reshape(list(old_bounds.values()), (-1, 2))[dimensions].T
    low, high = np.reshape(list(new_bounds.values()), (-1, 2)).T
    for i in np.flatnonzero((old_high < low) | (old_low > high)):
        raise UserError(
            f"{list(new_bounds)[i]} ran from {old_low[i]:g} to {old_high[i]:g}, and runs from {low[i]:g} to "
            f"{high[i]:g}, so no old action is possible. {_REMEDY}"
        )
    width = np.where(high > low, high - low, 1)
    scale = np.where(high > low, (old_high - old_low) / width, 1)
    offset = np.where(high > low, ((old_low - low) + (old_high - high)) / width, 0)
    return ActionMatch(old, new, members, dimensions, scale, offset)


def element_order(
    field: Input, old: EnvSpec, new: EnvSpec, on_guess: OnGuess = lambda guess: None
) -> List[int]:
    """The old place of each element. Only a table's columns can have moved."""
    size, old_names, names = np.prod(field.shape, dtype=int), _numeric_columns(old), _numeric_columns(new)
    if len(old_names) == len(names) == size:
        return _order("columns", old_names, names, on_guess)
    return list(range(size))


def _match_input(
    old: Input, new: Input, old_spec: EnvSpec, new_spec: EnvSpec, on_guess: OnGuess
) -> InputMatch:
    if (old.kind, old.shape) != (new.kind, new.shape):
        raise UserError(
            f"{new.name} was {old.kind} of shape {list(old.shape)}, and is {new.kind} of shape "
            f"{list(new.shape)}. {_REMEDY}"
        )
    if old.is_embedded != new.is_embedded:
        raise UserError(f"{new.name} has too many more, or fewer, categories than it had. {_REMEDY}")
    if new.kind == "categorical":
        members = [
            Members(i, _places(new.name, _categories(old, i), _categories(new, i), on_guess))
            for i in range(len(new.sizes))
        ]
        return InputMatch(old, new, members, np.arange(0))
    elements = np.array(element_order(new, old_spec, new_spec, on_guess), int)
    if new.log_units != tuple(old.log_units[i] for i in elements if old.log_units):
        raise UserError(f"The old run took some numbers of {new.name} on a logarithmic scale. {_REMEDY}")
    return InputMatch(old, new, [], elements)


def _order(what: str, old: Sequence[str], new: Sequence[str], on_guess: OnGuess) -> List[int]:
    """The place of each new name among the old. Those that are in only one list pair off in order."""
    if old == new:
        return list(range(len(new)))
    gone, added = [name for name in old if name not in new], [name for name in new if name not in old]
    are_renamed = all(any(map(_is_named, names)) for names in (gone, added))
    if len(old) != len(new) or (are_renamed and len(gone) > 1):
        raise UserError(f"The {what} were {_listed(old)}, and are {_listed(new)}. {_REMEDY}")
    if are_renamed:
        on_guess(f"The old policy's {gone[0]} is taken to be {added[0]} now.")
    rest = iter(gone)
    return [old.index(name if name in old else next(rest)) for name in new]


def _is_named(name: str) -> bool:
    """False for a mere place, in an array or a Tuple."""
    last = name.partition("[")[0].rpartition(".")[2]
    return not (last.isdigit() or last in ("observation", "action"))


def _places(name: str, old: Sequence[Any], new: Sequence[Any], on_guess: OnGuess) -> np.ndarray:
    by_value = {_key(value): place for place, value in enumerate(old)}
    places = np.array([by_value.get(_key(value), NEW) for value in new])
    if isinstance(old[0], str) == isinstance(new[0], str) or (places != NEW).any():
        return places
    if len(old) != len(new):
        raise UserError(f"{name} was one of {_listed(old)}, and is one of {_listed(new)}. {_REMEDY}")
    on_guess(f"In {name}, {_listed(old)} are taken to be {_listed(new)} now.")
    return np.arange(len(new))


def _key(value: Any) -> str:
    return plain(value) if isinstance(value, str) else str(int(value) if value == int(value) else value)


def _categories(field: Input, element: int) -> Sequence[Any]:
    if field.labels:
        return [*field.labels, *[_OTHER] * field.other]
    return range(field.start[element], field.start[element] + field.sizes[element])


def _numeric_columns(spec: EnvSpec) -> List[str]:
    labelled = [field.path[0] for field in spec.inputs if field.labels and field.path]
    return [name for name in spec.columns if name not in labelled]


def _name(path: Tuple[Any, ...], index: int, count: int) -> str:
    name = ".".join(map(str, ("action", *path)))
    return name if count == 1 else f"{name}[{index}]"


def _choices(actions: Actions) -> Dict[str, Sequence[Any]]:
    return {
        _name(part.path, i, len(part.space.sizes)): part.space.values_of(i)
        for part in actions.parts
        for i in range(len(part.space.sizes))
    }


def _bounds(actions: Actions) -> Dict[str, Tuple[float, float]]:
    return {
        _name(part.path, i, len(part.space.low)): bounds
        for part in actions.parts
        for i, bounds in enumerate(zip(part.space.low, part.space.high))
    }


def _are_same(members: List[Members], old_sizes: Sequence[int]) -> bool:
    return all(
        own.dimension == i and np.array_equal(own.places, np.arange(old_sizes[i]))
        for i, own in enumerate(members)
    )


def _is_in_order(places: np.ndarray) -> bool:
    return np.array_equal(places, np.arange(len(places)))


def _listed(values: Sequence[Any]) -> str:
    return f"[{', '.join(map(str, values[:12])):.300}{', ...' if len(values) > 12 else ''}]"
