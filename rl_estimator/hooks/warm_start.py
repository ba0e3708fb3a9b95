"""Gives a new run the weights and statistics of another."""

from typing import Any, List, Optional

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.memory.store import Store
from rl_estimator.model.networks.weights import assign_by_name
from rl_estimator.model.transfer.weights import transferred
from rl_estimator.run_spec import RunSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system.compat import tf

_STRETCHES, _STRETCH_ROWS = 64, 64


class WarmStartHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """A chief hook, so that it comes before all that reads the weights."""

    def __init__(self, values: Arrays) -> None:
        self._values = values

    @classmethod
    def if_needed(cls, run: RunSpec, first_steps: Store) -> List["WarmStartHook"]:
        """The old weights are fitted to what warm-up, or the log, shows of the new task."""
        if run.old_run is None:
            return []
        if run.has_own_model_fn:
            raise UserError("train.warm_start_from needs our model_fn. Use tf.estimator.WarmStartSettings.")
        return [cls(transferred(run.old_run, run.config, run.spec, run.torso(), _stretches(first_steps)))]

    def after_create_session(self, session: Any, coord: Any) -> None:
        assign_by_name(session, self._values)
        self._values = {}


def _stretches(store: Store) -> Optional[Arrays]:
    """All the rows, or of many a sample in which steps still follow each other."""
    slots = store.slots_since(store.oldest)
    if len(slots) > _STRETCHES * _STRETCH_ROWS:
        starts = np.linspace(0, len(slots) - _STRETCH_ROWS, _STRETCHES).astype(np.int64)
        slots = slots[(starts[:, None] + np.arange(_STRETCH_ROWS)).ravel()]
    return {name: column[slots] for name, column in store.columns.items()} if len(slots) else None
