"""Calls a goal task's `compute_reward` and `compute_terminated`, in whichever form they take many steps."""

import contextlib
import copy
import random
import warnings
from typing import Any, Callable, Dict, Iterable, Iterator, Mapping, Optional, Set, Tuple

import numpy as np

from rl_estimator.envs.failures import in_one_line
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.env_spec import Goals, InfoPart

ACHIEVED_KEY, DESIRED_KEY = "achieved_goal", "desired_goal"
ACHIEVED, DESIRED = f"observation_{ACHIEVED_KEY}", f"observation_{DESIRED_KEY}"
REWARD, TERMINATED = "compute_reward", "compute_terminated"

Method = Callable[[Any, Any, Any], Any]
# Takes REWARD or TERMINATED, and steps as `compute` does. Gives a number for each step, or raises Unfit.
RewardFunction = Callable[[str, Arrays], np.ndarray]

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MOST_NUMBERS_SHIELDED = 4096  # A larger array is data, and no goal.

# `info` is one dict of arrays, or an array of dicts, or else there is a call for each step. Fastest first.
_ARRAYS, _DICTS, _EACH = _FORMS = ("arrays", "dicts", "each")


class Unfit(Exception):
    """Hindsight cannot be made right. The message completes "..., since"."""


def info_columns(parts: Iterable[InfoPart], info: Mapping[str, Any]) -> Arrays:
    return {
        part.column: np.array(info[part.key], np.float64).reshape(part.shape)
        if part.key in info
        else np.full(part.shape, np.nan)
        for part in parts
    }


def compute(method: Method, name: str, goals: Goals, steps: Arrays) -> np.ndarray:
    """One number for each step. `steps` holds both goals, and the columns of `goals.info`."""
    given = {part: steps[part.column] for part in goals.info}
    form = goals.forms[name]
    if form == _ARRAYS and any(np.isnan(column).any() for column in given.values()):
        form = _EACH
    if form == _ARRAYS:
        info: Any = {part.key: column.astype(part.dtype) for part, column in given.items()}
    else:
        info = [
            {p.key: c[row].astype(p.dtype) for p, c in given.items() if not np.isnan(c[row]).all()}
            for row in range(len(steps[ACHIEVED]))
        ]
    try:
        return _call(method, form, steps[ACHIEVED], steps[DESIRED], info)
    except Exception as error:
        raise Unfit(f"{name}() failed on stored steps ({in_one_line(error).rstrip('.')})") from error


@contextlib.contextmanager
def undisturbed(layers: Iterable[Any]) -> Iterator[None]:
    """Undoes what a method assigns to, changes in or draws from these objects' own attributes."""
    saved = [(own, dict(own)) for own in (getattr(layer, "__dict__", {}) for layer in layers)]
    for own, before in saved:
        for name, value in before.items():
            is_small = isinstance(value, np.ndarray) and value.size <= _MOST_NUMBERS_SHIELDED
            if is_small or isinstance(value, _GENERATORS):
                own[name] = copy.deepcopy(value)
    try:
        yield
    finally:
        for own, before in saved:
            own.clear()
            own.update(before)


def examine(methods: Dict[str, Method], observations: Arrays, info: Mapping[str, Any]) -> Goals:
    """Tries the methods on pairs of the goals in some observations, with one real `info`."""
    points = np.concatenate([observations[ACHIEVED], observations[DESIRED]])
    first, second = np.divmod(np.arange(len(points) ** 2), len(points))
    achieved = points[first].astype(observations[ACHIEVED].dtype)
    desired = points[second].astype(observations[DESIRED].dtype)
    read: Set[str] = set()
    forms = {}
    for name, method in methods.items():
        try:
            forms[name] = _best_form(method, achieved, desired, info, read)
        except Exception as error:
            # Base classes declare compute_terminated, and leave it unwritten.
            if name == REWARD or not isinstance(error, NotImplementedError):
                raise Unfit(f"{name}(achieved, desired, info) failed ({in_one_line(error)})") from error
    return Goals(forms, tuple(_part(key, info) for key in sorted(read)))


def methods_of(find: Callable[[str], Optional[Method]]) -> Dict[str, Method]:
    found = {name: find(name) for name in (REWARD, TERMINATED)}
    if found[REWARD] is None:
        raise Unfit(f"the environment has no {REWARD}(achieved_goal, desired_goal, info)")
    return {name: method for name, method in found.items() if method is not None}


class _Watched(dict):  # type: ignore[type-arg]
    """Notes the keys that are asked for."""

    def __init__(self, values: Mapping[str, Any], read: Set[str]) -> None:
        super().__init__(values)
        self._read = read

    def __contains__(self, key: Any) -> bool:
        if isinstance(key, str):
            self._read.add(key)
        return super().__contains__(key)

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default


def _call(method: Method, form: str, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
    achieved, desired = achieved.copy(), desired.copy()  # A method may change its arguments.
    if form == _EACH:
        answers = [method(*step) for step in zip(achieved, desired, info)]
    else:
        answers = method(achieved, desired, info if form == _ARRAYS else np.array(info, object))
    values = np.array(answers, np.float64).reshape(len(achieved))
    if not np.isfinite(values).all():
        raise ValueError("it gave something else than a finite number")
    return values


def _best_form(
    method: Method, achieved: np.ndarray, desired: np.ndarray, info: Mapping[str, Any], read: Set[str]
) -> str:
    """The fastest that gives for many steps what the method gives for each alone."""

    def answers(form: str, rows: slice) -> np.ndarray:
        count = len(achieved[rows])
        if form == _ARRAYS:
            given: Any = _Watched({k: np.array([v] * count) for k, v in info.items() if _is_numeric(v)}, read)
        else:
            given = [_Watched(info, read) for _ in range(count)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of a form that turns out not to suit.
            return _call(method, form, achieved[rows], desired[rows], given)

    def alone(form: str) -> np.ndarray:
        return np.concatenate([answers(form, slice(row, row + 1)) for row in range(len(achieved))])

    errors = []
    for reference in reversed(_FORMS):
        expected, error = _tried(lambda: alone(reference))  # noqa: B023
        if expected is not None:
            break
        errors.append(error)
    else:
        raise errors[0]
    for form in _FORMS:
        found, _ = _tried(lambda: answers(form, slice(None)))  # noqa: B023
        if found is not None and np.allclose(found, expected, rtol=1e-5, atol=0):
            return form
    raise ValueError("it gives other answers for many steps than for each alone")


def _tried(work: Callable[[], np.ndarray]) -> Tuple[Optional[np.ndarray], Any]:
    try:
        return work(), None
    except Exception as error:
        return None, error


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (bool, int, float, list, tuple, np.ndarray, np.generic)) and (
        (_tried(lambda: np.array(value, object).astype(np.float64))[0]) is not None
    )


def _part(key: str, info: Mapping[str, Any]) -> InfoPart:
    if key not in info:
        return InfoPart(key)
    if not _is_numeric(info[key]):
        raise Unfit(f"{REWARD}() reads info[{key!r}], and replay can keep only numbers")
    value = np.asarray(info[key])
    # A 0 at first may be 0.5 later, so only NumPy's own whole numbers stay whole.
    keeps_type = value.dtype == bool or isinstance(info[key], (np.ndarray, np.generic))
    return InfoPart(key, value.shape, value.dtype.name if keeps_type else "float64")
