"""The settings of fitted Q iteration for a log, and its policy on rows that it was not fitted to."""

from typing import Collection, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.algorithms.record import Settings
from rl_estimator.config.schema import Config
from rl_estimator.memory.windows import clipped_rewards, training_rewards
from rl_estimator.offline.choosing.folds import folds_of_rows
from rl_estimator.offline.choosing.logger import Logger, fit_logger
from rl_estimator.offline.choosing.networks import Features, Recipe
from rl_estimator.offline.choosing.skew import with_log_scales
from rl_estimator.offline.choosing.values import Search, Values, link_for
from rl_estimator.offline.log import Log

FOLDS = 5
FEWEST_STEPS = 4 * FOLDS
MOST_ACTIONS = 1000
MOST_ROWS = 100_000  # That choosing or an estimate takes.
_MOST_PREDICTIONS = 10_000_000
_TRIAL_PASSES, _TRIAL_UPDATES, _BATCH = 100, (300, 1000), 256
_UPDATES_A_STEP_AHEAD = 40
_PASSES, _MOST_UPDATES = 10, 20_000
_SHORTEST_HORIZON = 12.5
_SEARCHED = ("agent.linear_penalty", "network.hidden", "agent.network_penalty", "data.updates")


class Models(NamedTuple):
    """Cross-fitted, for each row of a log."""

    logger: Logger
    values: np.ndarray  # For each action.

    def actions(self) -> np.ndarray:
        return np.where(self.logger.covered(), self.values, -np.inf).argmax(axis=1)


def can_be_fitted(log: Log) -> bool:
    """With one choice among not too many, no images, and steps enough for the folds."""
    actions = log.spec.actions
    is_choice = actions.kind == "discrete" and actions.count <= MOST_ACTIONS
    return is_choice and not log.spec.has_images and log.steps >= FEWEST_STEPS


def is_one_step(log: Log) -> bool:
    return log.steps == log.episodes and bool(log.terminated.all())


def sample_of(log: Log) -> Log:
    return log.spread_sample(min(MOST_ROWS, _MOST_PREDICTIONS // log.spec.actions.count))


class Trials:
    """Fits on a sample of the log, for the keys of `config` that are not `given`."""

    def __init__(self, whole: Log, config: Config, given: Collection[str]) -> None:
        self._whole, self._config, self._given = whole, config, given
        self._log, agent = sample_of(whole), config.agent
        updates = min(config.data.updates, _trial_updates(self._log))
        penalties, hidden = (agent.linear_penalty, agent.network_penalty), tuple(config.network.hidden)
        self._recipe = Recipe(hidden, *penalties, updates, config.train.batch_size, agent.learning_rate)
        self._discount = _planning_discount(whole, config, given)
        penalty = agent.logger_penalty if "agent.logger_penalty" in given else None
        support = agent.support if "agent.support" in given else None
        self._logger, self._values = _fitters(
            self._log, config, self._recipe, self._discount, penalty, support
        )
        self._pilot = self._values.pilot(self._recipe, _updates_for(self._log, self._discount))

    def noise_to_effect(self) -> float:
        return self._values.noise_to_effect(self._pilot)

    def settings(self) -> Tuple[Settings, List[Recipe]]:
        """And for each fold the recipe that the other folds chose."""
        search = Search._make(key not in self._given for key in _SEARCHED)
        chosen = self._values.choose(self._recipe, search, self._pilot)
        whole, best = self._whole, chosen.recipe
        share = self._log.steps / whole.steps  # More rows need less of a penalty.
        for_passes = min(_PASSES * whole.steps // best.batch_size // 100 * 100, _MOST_UPDATES)
        rewards = training_rewards(whole.rewards, self._config.agent)
        settings = {
            "network.hidden": list(best.hidden),
            "data.updates": max(best.updates, for_passes, _updates_for(self._log, self._discount)),
            "agent.planning_discount": self._discount,
            "agent.linear_penalty": _rounded(best.linear_penalty * share),
            "agent.network_penalty": _rounded(best.network_penalty * share**0.5) if best.hidden else 0.0,
            "agent.logger_penalty": self._logger.penalty,
            "agent.support": self._logger.support,
        }
        settings = {key: value for key, value in settings.items() if key not in self._given}
        # Whatever was given: another log's range would clip this one's rewards.
        settings["agent.value_summary"] = list(link_for(whole._replace(rewards=rewards), self._discount))
        return settings, chosen.by_fold


def cross_fitted(log: Log, config: Config, by_fold: Sequence[Sequence]) -> Models:
    """The run's policy once more for each fold, from the other folds alone. `log` is its `sample_of`."""
    recipes, agent = [Recipe(tuple(hidden), *rest) for hidden, *rest in by_fold], config.agent
    discount = agent.discount if agent.planning_discount is None else agent.planning_discount
    if discount:
        updates = min(config.data.updates, _updates_for(log, discount))
        recipes = [each._replace(updates=max(each.updates, updates)) for each in recipes]
    trial = recipes[0]._replace(updates=min(config.data.updates, _trial_updates(log)))
    logger, values = _fitters(log, config, trial, discount, agent.logger_penalty, agent.support)
    return Models(logger, values.predictions(recipes))


def reward_models(log: Log) -> Models:
    """Of any one-step log, with no run."""
    recipe = Recipe((32, 32), 0.0, 0.0, _trial_updates(log), _BATCH, 0.01)
    features, folds = Features.of(with_log_scales(log)), folds_of_rows(log, FOLDS)
    logger = fit_logger(log, features, folds, recipe)
    chosen = Values(log, features, folds, logger).choose(recipe, Search(updates=False))
    return Models(logger, chosen.predictions)


def _fitters(
    log: Log,
    config: Config,
    recipe: Recipe,
    discount: float,
    penalty: Optional[float],
    support: Optional[float],
) -> Tuple[Logger, Values]:
    log = log._replace(rewards=clipped_rewards(log.rewards, config.agent))
    features, folds = Features.of(log), folds_of_rows(log, FOLDS)
    logger = fit_logger(log, features, folds, recipe, penalty)
    logger = logger._replace(support=_rounded(logger.support) if support is None else support)
    return logger, Values(log, features, folds, logger, discount)


def _planning_discount(log: Log, config: Config, given: Collection[str]) -> float:
    """Where the log stops watching, its returns stop too. So a step looks as far ahead as steps are left."""
    agent, lengths = config.agent, log.lengths()
    if "agent.planning_discount" in given:
        return agent.discount if agent.planning_discount is None else agent.planning_discount
    if is_one_step(log):
        return 0.0
    if "agent.discount" in given or log.terminated[lengths == lengths.max()].all():
        return agent.discount
    horizon = max(float(log.steps_left()[log.is_step()].mean()), _SHORTEST_HORIZON)
    return min(agent.discount, round(1 - 1 / horizon, 3))


def _trial_updates(log: Log) -> int:
    return int(round(np.clip(_TRIAL_PASSES * log.steps / _BATCH, *_TRIAL_UPDATES), -2))


def _updates_for(log: Log, discount: float) -> int:
    """Values have to travel back from as far ahead as the discount sees."""
    wanted = _UPDATES_A_STEP_AHEAD / max(1 - discount, 1e-9)
    return int(round(np.clip(wanted, 2 * _trial_updates(log), _MOST_UPDATES), -2))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
