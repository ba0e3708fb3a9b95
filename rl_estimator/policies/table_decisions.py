"""A policy's decisions for the rows of a table, a window at a time. No TensorFlow."""

import collections
from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.offline.allowed import read_masks, with_allowed
from rl_estimator.offline.cells import Cells, Window
from rl_estimator.offline.columns import Categories, Columns
from rl_estimator.offline.table_episodes import in_order
from rl_estimator.offline.table_observations import columns_of_text, known_observations
from rl_estimator.offline.tables import read_actions, spelled_columns
from rl_estimator.policies.description import history_steps
from rl_estimator.policies.policy import Policy
from rl_estimator.specs import ACTION_MASK
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.labels import codes_of
from rl_estimator.specs.recorded import RecordedActions

_VALUES_A_BATCH, _MOST_ROWS_A_BATCH = 1 << 19, 2048


class _ServedColumns(Columns):
    """Takes a category as `Policy.act` does, where training would ask about its spelling."""

    def categories_or_other(self, name: str, known: Sequence[str] = ()) -> Categories:
        codes, count = self.cells.codes(name, as_ids=True)
        places = codes_of([*self.cells.texts(count), ""], known, name, has_other=True)
        return Categories(places[self.ordered(codes)], tuple(known))


class Decider:
    """Loads the columns that the policy needs. It counts what was unknown in the windows that it decides."""

    def __init__(self, policy: Policy, cells: Cells, outputs: Sequence[str]) -> None:
        self._policy, self._cells, self._outputs = policy, cells, list(outputs)
        self._spec = with_allowed(policy.spec, cells.data, may_add_mask=False)
        self._carried: Optional[np.ndarray] = None  # The state after the last window, if no mark ended it.
        self.other: Dict[str, int] = collections.Counter()
        self.missing: Dict[str, int] = collections.Counter()
        self.episode: Optional[str] = None
        self._has_actions = False
        settings = dict.fromkeys(cells.data.observation, "data.observation")
        settings.update(dict.fromkeys(self._spec.allowed, "data.allowed"))
        if policy.state_size:
            self._find_episodes(settings)
        cells.load(settings, [*spelled_columns(cells.data, self._spec), self.episode or ""], at_once=False)
        values = sum(int(np.prod(shape)) for shape in policy.input_shapes.values())
        self._batch = int(np.clip(_VALUES_A_BATCH // values, 1, _MOST_ROWS_A_BATCH))

    def decide(self, window: Window) -> Arrays:
        """The outputs for the rows that `cells` now holds, in their order."""
        count, columns = len(window.places), _ServedColumns(self._cells)
        _, observations = known_observations(columns, self._spec, count)
        if self._spec.allowed:
            observations[ACTION_MASK] = read_masks(columns, self._spec, np.ones(count, bool))
        elif self._spec.mask:
            allows_any = self._spec.actions.allows_any(observations[ACTION_MASK])
            columns.require(allows_any, self._cells.data.observation[-1], "The row's mask allows no action.")
        self._count_unknown(observations)
        if self._policy.state_size:
            rows, pieces = self._through_episodes(observations, window)
        else:
            rows = np.array_split(np.arange(count), -(-count // self._batch))
            pieces = [self._run(observations, own) for own in rows]
        back = np.argsort(np.concatenate(rows), kind="stable")
        return {name: np.concatenate([piece[name] for piece in pieces])[back] for name in self._outputs}

    def _find_episodes(self, settings: Dict[str, str]) -> None:
        """Marks and actions are used if the table has them, since rows that await a decision may not."""
        cells, data = self._cells, self._cells.data
        self.episode = data.episode or ("episode" if cells.has("episode") else None)
        absent = [key for key in ("terminated", "truncated") if not cells.has(getattr(data, key) or "\0")]
        cells.data = data = data.model_copy(update=dict.fromkeys(absent))
        if not (self.episode or data.terminated or data.truncated):
            raise UserError(
                "This policy has memory, so it must know which rows form an episode. Name that column with "
                "--set=data.episode=NAME."
            )
        named = {key: getattr(data, key) for key in ("time", "terminated", "truncated")}
        settings.update(
            {name: f"data.{key}" for key, name in {**named, "episode": self.episode}.items() if name}
        )
        self._has_actions = bool(history_steps(self._policy.description) and data.action) and all(
            map(cells.has, data.action)
        )
        settings.update(dict.fromkeys(data.action if self._has_actions else (), "data.action"))

    def _through_episodes(
        self, observations: Arrays, window: Window
    ) -> Tuple[List[np.ndarray], List[Arrays]]:
        """A batch of episodes advances a step at a time."""
        order, is_first, terminated, truncated = in_order(self._cells, self.episode)
        starts, last_row = np.flatnonzero(is_first), len(order) - 1
        lengths = np.diff(np.append(starts, len(order)))
        is_given, applied = self._applied_actions()
        recorded = RecordedActions(self._spec.actions) if is_given.any() else None
        carried, all_rows, pieces = self._carried if window.goes_on else None, [], []
        for batch in np.array_split(np.argsort(-lengths), -(-len(starts) // self._batch)):
            state = self._policy.initial_state(len(batch))
            if carried is not None:
                state[order[starts[batch]] == 0] = carried
            for age in range(lengths[batch[0]]):
                rows = order[starts[batch[lengths[batch] > age]] + age]
                piece = self._run(observations, rows, state[: len(rows)])
                state, given = piece.pop("next_state"), is_given[rows]
                if recorded and given.any():
                    state[given] = recorded.written_into(state[given], applied[rows[given]])
                if last_row in rows:
                    self._carried = state[rows == last_row]
                all_rows.append(rows)
                pieces.append(piece)
        if (terminated | truncated)[order == last_row].any():
            self._carried = None
        return all_rows, pieces

    def _applied_actions(self) -> Tuple[np.ndarray, Any]:
        """Which rows say what was really done, and the agent's actions for those."""
        cells = self._cells
        is_given = np.full(cells.starts[-1], self._has_actions)
        for name in cells.data.action if self._has_actions else ():
            is_given &= ~cells.is_empty(name)
        if not is_given.any():
            return is_given, None
        return is_given, read_actions(Columns(cells), cells.data, is_given, self._spec.actions, False)[1]

    def _run(self, observations: Arrays, rows: np.ndarray, state: Optional[np.ndarray] = None) -> Arrays:
        inputs = {name: column[rows] for name, column in observations.items()}
        if state is None:
            return self._policy.predict_encoded(inputs, self._outputs)
        return self._policy.predict_encoded({**inputs, "state": state}, [*self._outputs, "next_state"])

    def _count_unknown(self, observations: Arrays) -> None:
        data = self._cells.data
        texts = columns_of_text(self._spec, data)
        numeric = (name for name in data.observation if name not in texts.values())
        for field in self._spec.observations if self._spec.allowed else self._spec.inputs:
            values = observations[field.name]
            if field.labels:
                self.other[texts[field.name]] += int(np.count_nonzero(values == len(field.labels)))
                continue
            for column, name in zip(values.reshape(len(values), -1).T, numeric):
                self.missing[name] += int(np.count_nonzero(column != column))
