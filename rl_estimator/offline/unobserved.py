"""A table's columns that the policy does not see. A user's rule may go by them."""

from typing import Dict, List

import numpy as np

from rl_estimator.offline.cells import MAX_COLUMNS, Cells
from rl_estimator.offline.columns import Columns
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.labels import plain


def read_unobserved(columns: Columns, settings: Dict[str, str], spelled: List[str]) -> Arrays:
    """By name, without the decision and what followed it. `settings` and `spelled` are of the last load.

    They are loaded apart and as text, so that nothing in them changes how the log is read, or refuses it.
    """
    cells, data = columns.cells, columns.cells.data
    outcomes = (data.reward, data.probability, data.terminated, data.truncated)
    left_out = {plain(name) for name in (*data.observation, *data.allowed, *data.action, *outcomes) if name}
    names = [name for name in cells.files[0].names if plain(name) not in {"", *left_out}]
    names = list(filter(cells.can_load, names))[: MAX_COLUMNS - len(settings)]
    if names:
        cells.load({**dict.fromkeys(names, "the baseline"), **settings}, [*spelled, *names])
    return {name: columns.ordered(_values(cells, name)) for name in names}


def _values(cells: Cells, name: str) -> np.ndarray:
    """Numbers, with NaN for a gap, if the column holds nothing else. Otherwise its texts."""
    numbers = cells.numbers(name)
    if (~np.isnan(numbers) | cells.is_missing(name)).all():
        return numbers
    codes, count = cells.codes(name, as_ids=True)
    return np.array([*cells.texts(count), ""], object)[codes]
