"""Where a policy acts as the log did, and where it goes beyond what the log has seen."""

from typing import List, NamedTuple, Tuple

import numpy as np

from rl_estimator.model.networks.encoder import deviation_in_use
from rl_estimator.offline.log import Log
from rl_estimator.specs import Actions, Input

_TOLERANCE = 0.1  # On the ±1 scale. Nearer actions count as the same.
_REFERENCES, _NEIGHBOURS, _ROWS_AT_ONCE = 3000, 30, 1000
_WIDEST = 64
_RARE_STATES, _RARE_ACTIONS = 0.95, 0.75  # Quantiles of the log's own distances.


class Comparison(NamedTuple):
    """The log's and the policy's action for each row: the choices, and then the continuous values."""

    logged: np.ndarray
    own: np.ndarray
    choice_counts: List[int]

    @classmethod
    def of(cls, space: Actions, logged: np.ndarray, own: np.ndarray) -> "Comparison":
        if space.kind == "discrete":
            logged, own = (space.combinations()[x] for x in (logged, own))
        choices, own = len(space.choice_counts), own.astype(np.float32)
        own[:, choices:] = own[:, choices:].clip(-1, 1)  # As it would reach an environment.
        return cls(logged.astype(np.float32), own, space.choice_counts)

    @property
    def choices(self) -> int:
        return len(self.choice_counts)

    @property
    def is_discrete(self) -> bool:
        return self.choices == self.logged.shape[1]

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each choice that differs counts 1, beside the root mean square over the rest."""
        gaps = first - second
        differing = np.count_nonzero(gaps[..., : self.choices], axis=-1)
        return differing + (0 if self.is_discrete else np.sqrt(np.square(gaps[..., self.choices :]).mean(-1)))

    def codes(self, random: np.random.Generator) -> Tuple[np.ndarray, ...]:
        """The logged actions and the policy's, as points."""
        both = np.vstack([self.logged, self.own])
        choices = both[:, : self.choices].astype(np.int64).T
        ranks = 4 * choices.T / np.float32(self.choice_counts)  # Choices are often amounts.
        ones = [_codes(size, random)[own] for size, own in zip(self.choice_counts, choices)]
        return tuple(np.split(np.hstack([*ones, ranks, both[:, self.choices :]]).astype(np.float32), 2))


class Neighbours:
    """For each row, the logged steps of other episodes whose states are the most like its own."""

    def __init__(self, log: Log, states: np.ndarray, seed: int) -> None:
        self._is_step = is_step = log.is_step()
        references = np.random.default_rng(seed).permutation(np.flatnonzero(is_step))[:_REFERENCES]
        known, count = states[references], max(1, min(_NEIGHBOURS, len(references) - 1))
        episodes = np.repeat(np.arange(log.episodes), np.diff(log.bounds))
        radii, self._nearest = np.square(states).sum(axis=1), np.empty((len(states), count), np.int32)
        for start in range(0, len(states), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            squares = np.square(known).sum(axis=1) - 2 * states[rows] @ known.T
            squares[(episodes[rows, None] == episodes[references]) & (log.episodes > 1)] = 1e12
            nearest = np.argpartition(squares, count - 1, axis=1)[:, :count]
            radii[rows] += np.take_along_axis(squares, nearest, 1).mean(axis=1)
            self._nearest[rows] = references[nearest]
        self._is_rare = radii > np.quantile(radii[is_step], _RARE_STATES) + 1e-3

    def is_outside(self, actions: Comparison, taken: np.ndarray) -> np.ndarray:
        """For each row: whether its state is rare, or else no state like it had such an action."""
        usual_gap = _TOLERANCE
        if not (actions.is_discrete and actions.choices == 1):
            usual_gap = max(
                usual_gap, np.quantile(self._gaps(actions, actions.logged)[self._is_step], _RARE_ACTIONS)
            )
        return self._is_rare | (self._gaps(actions, taken) > usual_gap)

    def _gaps(self, actions: Comparison, taken: np.ndarray) -> np.ndarray:
        return np.min([actions.distance(actions.logged[each], taken) for each in self._nearest.T], axis=0)


def points_of(log: Log, seed: int) -> Tuple[np.ndarray, np.ndarray]:
    """Each row's state, standardised; and the same beside its ranks.

    Those are log odds, which set rare values apart. A policy may live among them.
    """
    random, values, ranks = np.random.default_rng(seed), [], []
    for field in log.spec.observations:
        values.append(_standardised(field, field.filled(log.observations[field.name]), random))
        ranks += [] if field.sizes else [np.apply_along_axis(_log_odds, 0, values[-1])]
    return np.hstack(values), np.hstack([*values, *ranks])


def _log_odds(column: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    below = (counts.cumsum() - counts / 2) / len(column)
    odds = np.log(below / (1 - below))[places]
    return ((odds - odds.mean()) / (odds.std() or 1)).astype(np.float32)


def _standardised(field: Input, column: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Wide parts are projected at random, which keeps distances roughly."""
    values = column.reshape(len(column), -1)
    if field.sizes:
        codes = (values - field.start).T
        return np.hstack([_codes(size, random)[own] for size, own in zip(field.sizes, codes)])
    if values.shape[1] > _WIDEST:
        projection = random.standard_normal((values.shape[1], _WIDEST), np.float32)
        sample = values[:_REFERENCES]
        scales = 1 if field.kind == "image" else 1 / deviation_in_use(sample.mean(axis=0), sample.std(axis=0))
        blocks = np.array_split(values, -(-len(values) // _ROWS_AT_ONCE))
        values = np.vstack([(block * scales).astype(np.float32) @ projection for block in blocks])
    centred = values - values.mean(axis=0, dtype=np.float64)
    deviations = centred.std(axis=0)
    return (centred / np.where(deviations > 0, deviations, 1)).astype(np.float32)


def _codes(size: int, random: np.random.Generator) -> np.ndarray:
    if size <= _WIDEST:
        return np.eye(size, dtype=np.float32)
    return random.standard_normal((size, _WIDEST), np.float32) / np.float32(_WIDEST**0.5)
