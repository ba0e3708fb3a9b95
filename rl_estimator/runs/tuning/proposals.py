"""Asks Optuna which settings to try next. It is told the whole history each time, and stores nothing."""

import contextlib
import math
import warnings
from typing import Any, Dict, Iterator, List, Optional

from rl_estimator.algorithms.record import Settings
from rl_estimator.config.search_space import Range, Space, Values
from rl_estimator.runs.tuning.study_folder import Trial
from rl_estimator.system import randomness
from rl_estimator.system.importing import import_extra

_RANDOM_TRIALS = 8
_INFORMED_DRAWS, _RANDOM_DRAWS = 10, 1000  # To find settings that have not been tried.
_DIGITS = 3


class Proposer:
    def __init__(self, space: Space, seed: int) -> None:
        self._optuna = import_extra("optuna", "tune")
        self._space = space
        self._seed = seed
        self._distributions = {key: self._distribution(values) for key, values in space.items()}

    def propose(self, trials: List[Trial]) -> Optional[Settings]:
        """The same history gives the same answer. None if only settings that were tried can be found."""
        samplers, seed = self._optuna.samplers, randomness.derive_seed(self._seed, "proposal", len(trials))
        tried = [trial.values for trial in trials]
        with self._quietly():
            # The constant liar keeps a proposal away from the trials that are still running.
            sampler = samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True, seed=seed
            )
            study = self._optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(filter(None, map(self._as_optunas, trials)))
            at_random = self._optuna.create_study(sampler=samplers.RandomSampler(seed))
            for source in _INFORMED_DRAWS * [study] + _RANDOM_DRAWS * [at_random]:
                drawn = source.ask(self._distributions).params
                changes = {key: _as_setting(values, drawn[key]) for key, values in self._space.items()}
                if changes not in tried:
                    return changes
        return None

    def _distribution(self, values: Values) -> Any:
        kinds = self._optuna.distributions
        if not isinstance(values, Range):
            return kinds.CategoricalDistribution(range(len(values)))  # Optuna's choices cannot be lists.
        kind = kinds.IntDistribution if values.is_whole else kinds.FloatDistribution
        return kind(values.low, values.high, log=values.log)

    def _as_optunas(self, trial: Trial) -> Any:
        """None for untuned settings that lie outside the space."""
        params: Dict[str, Any] = {}
        for key, values in self._space.items():
            value = trial.values.get(key)
            if isinstance(values, Range):
                if isinstance(value, (int, float)) and values.low <= value <= values.high:
                    params[key] = value
            elif key in trial.values and value in values:
                params[key] = values.index(value)
        if len(params) < len(self._space):
            return None
        states = self._optuna.trial.TrialState
        # Optuna overlooks a failed trial, and would go back there. Pruned with no score, it ranks last.
        state = {"unfinished": states.RUNNING, "finished": states.COMPLETE}.get(trial.state, states.PRUNED)
        best_seen = {trial.curve[-1][0]: trial.best_in_training} if trial.state == "pruned" else {}
        return self._optuna.trial.create_trial(
            state=state,
            value=trial.score,
            params=params,
            distributions=self._distributions,
            intermediate_values=best_seen,
        )

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        logs = self._optuna.logging
        verbosity = logs.get_verbosity()
        logs.set_verbosity(logs.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", self._optuna.exceptions.ExperimentalWarning)
                yield
        finally:
            logs.set_verbosity(verbosity)


def _as_setting(values: Values, drawn: Any) -> Any:
    if not isinstance(values, Range):
        return values[drawn]
    if values.is_whole:
        return int(drawn)
    # A few digits read better. They are counted from the range's width, so that 0.999 to 1 keeps its values.
    scale = min(abs(drawn), values.high - values.low) if values.log else values.high - values.low
    places = _DIGITS - math.ceil(math.log10(scale))
    return float(min(max(round(float(drawn), places), values.low), values.high))
