"""Which of a table's numbers are learned from on a logarithmic scale.

Amounts of money and counts often span orders of magnitude. On their own scale, the few largest rows decide a
slope and the rest look alike, so a small model gets most rows wrong.
"""

import dataclasses

import numpy as np

from rl_estimator.offline.log import Log
from rl_estimator.specs.inputs import on_log_scale

_SKEWED = 2.5  # An exponential distribution has 2.
_UNIT = 0.1  # Of a usual value. Below it the scale is linear, so that 0 and losses have a place.


def with_log_scales(log: Log) -> Log:
    """For the vectors of a table whose spaces are its own."""
    inputs = []
    for field in log.spec.inputs:
        if field.takes_missing and not field.log_units:
            units = tuple(map(_unit, log.observations[field.name].T))
            field = dataclasses.replace(field, log_units=units if any(units) else ())
        inputs.append(field)
    return log._replace(spec=dataclasses.replace(log.spec, inputs=tuple(inputs)))


def _unit(column: np.ndarray) -> float:
    """0 unless the logarithm takes away most of a strong skew. That of a rare flag, say, stays."""
    values = column[~np.isnan(column)].astype(np.float64)
    skewness = _skewness(values)
    if skewness < _SKEWED:
        return 0.0
    unit = float(f"{_UNIT * np.median(np.abs(values[values != 0])):.2g}")
    return unit if _skewness(on_log_scale(values, unit)) < skewness / 2 else 0.0


def _skewness(values: np.ndarray) -> float:
    """To either side."""
    if len(values) < 2 or values.min() == values.max():
        return 0.0
    return float(abs(np.mean(((values - values.mean()) / values.std()) ** 3)))
