"""Where a policy acts as the log did, and where it goes beyond what the log has seen."""

from typing import NamedTuple

import numpy as np

from rl_estimator.data.log import Log
from rl_estimator.specs import Actions, Input

_TOLERANCE = 0.1  # On the ±1 scale. Nearer actions count as the same.
_FEWEST_ALIKE = {True: 0.01, False: 0.1}  # As a share of the steps, by whether all dimensions are discrete.
_REFERENCES, _NEIGHBOURS, _ROWS_AT_ONCE = 3000, 30, 1000
_WIDEST = 64
_RARE_STATES, _RARE_ACTIONS = 0.95, 0.75  # Quantiles of the log's own distances.


class Comparison(NamedTuple):
    """The log's and the policy's action for each row: the choices by dimension, and then the numbers."""

    logged: np.ndarray
    own: np.ndarray
    choices: int

    @classmethod
    def of(cls, space: Actions, logged: np.ndarray, own: np.ndarray) -> "Comparison":
        if space.kind == "discrete":
            logged, own = (space.combinations()[x] for x in (logged, own))
        choices, own = len(space.choice_counts), own.astype(np.float32)
        own[:, choices:] = own[:, choices:].clip(-1, 1)  # As it would reach an environment.
        return cls(logged.astype(np.float32), own, choices)

    @property
    def is_discrete(self) -> bool:
        return self.choices == self.logged.shape[1]

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each choice that differs counts 1, beside the root mean square over the numbers."""
        gaps = first - second
        differing = np.count_nonzero(gaps[..., : self.choices], axis=-1)
        return differing + (0 if self.is_discrete else np.sqrt(np.square(gaps[..., self.choices :]).mean(-1)))

    def is_alike(self, is_step: np.ndarray) -> np.ndarray:
        """The steps whose logged action is the policy's, or where those are too few, the nearest."""
        distances = self.distance(self.logged, self.own)
        nearest = np.quantile(distances[is_step], _FEWEST_ALIKE[self.is_discrete])
        return (distances <= max(_TOLERANCE, nearest)) & is_step


class Cover(NamedTuple):
    """For each row: whether its state is rare, or else no state like it had such an action."""

    own_is_outside: np.ndarray
    logged_is_outside: np.ndarray  # By the same measure, which shows how much of that is chance.


def cover(log: Log, actions: Comparison, seed: int) -> Cover:
    random, is_step = np.random.default_rng(seed), log.is_step()
    states = np.hstack(
        [_standardised(field, log.observations[field.name], random) for field in log.spec.observations]
    )
    references = random.permutation(np.flatnonzero(is_step))[:_REFERENCES]
    known, count = states[references], max(1, min(_NEIGHBOURS, len(references) - 1))
    episodes = np.repeat(np.arange(log.episodes), np.diff(log.bounds))
    radii, own_gaps, logged_gaps = np.empty((3, len(states)), np.float32)
    for start in range(0, len(states), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        squares = np.square(known).sum(axis=1) - 2 * states[rows] @ known.T
        # A row's own episode is no witness for it.
        squares[(episodes[rows, None] == episodes[references]) & (log.episodes > 1)] = 1e12
        nearest = np.argpartition(squares, count - 1, axis=1)[:, :count]
        radii[rows] = np.take_along_axis(squares, nearest, 1).mean(axis=1) + np.square(states[rows]).sum(
            axis=1
        )
        tried = actions.logged[references[nearest]]
        own_gaps[rows] = actions.distance(tried, actions.own[rows, None]).min(axis=1)
        logged_gaps[rows] = actions.distance(tried, actions.logged[rows, None]).min(axis=1)
    is_rare = radii > np.quantile(radii[is_step], _RARE_STATES) + 1e-3
    is_one_choice = actions.is_discrete and actions.choices == 1
    usual_gap = (
        _TOLERANCE if is_one_choice else max(_TOLERANCE, np.quantile(logged_gaps[is_step], _RARE_ACTIONS))
    )
    return Cover(is_rare | (own_gaps > usual_gap), is_rare | (logged_gaps > usual_gap))


def _standardised(field: Input, column: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Wide parts are projected at random, which keeps distances roughly."""
    values = column.reshape(len(column), -1)
    if field.sizes:
        codes = (values - field.start).T
        return np.hstack([_codes(size, random)[own] for size, own in zip(field.sizes, codes)])
    if values.shape[1] > _WIDEST:
        projection = random.standard_normal((values.shape[1], _WIDEST), np.float32)
        scales = 1 if field.kind == "image" else 1 / np.maximum(values[:_REFERENCES].std(axis=0), 1e-4)
        blocks = np.array_split(values, -(-len(values) // _ROWS_AT_ONCE))
        values = np.vstack([(block * scales).astype(np.float32) @ projection for block in blocks])
    centred = values - values.mean(axis=0, dtype=np.float64)
    deviations = centred.std(axis=0)
    return (centred / np.where(deviations > 0, deviations, 1)).astype(np.float32)


def _codes(size: int, random: np.random.Generator) -> np.ndarray:
    if size <= _WIDEST:
        return np.eye(size, dtype=np.float32)
    return random.standard_normal((size, _WIDEST), np.float32) / np.float32(_WIDEST**0.5)
