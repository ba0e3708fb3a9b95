"""What a new run takes from its log: the algorithm, its settings, and the rows that are to judge it."""

import logging
from typing import Any, Callable, Collection, List, Optional, Tuple

from threadpoolctl import threadpool_limits

from rl_estimator.algorithms import algorithm_named
from rl_estimator.algorithms.offline import FQI
from rl_estimator.algorithms.record import Settings
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.offline.choosing.folds import split
from rl_estimator.offline.choosing.settings import (
    FEWEST_STEPS,
    MOST_ACTIONS,
    MOST_ROWS,
    Trials,
    can_be_fitted,
    is_one_step,
    sample_of,
)
from rl_estimator.offline.choosing.skew import with_log_scales
from rl_estimator.offline.log import Log

FEWEST_TO_HOLD_OUT = 100
_HOLDOUT = 0.2
# Of a step's noise to its action's effect. CQL's penalty follows the noise, and beyond this hides the effect.
_NOISY = 4.0
_OF_OTHERS = ("agent.algo", "agent.normalize_rewards", "agent.value_rescaling", "exploration.kind")

logger = logging.getLogger(__name__)


def choose_for(
    log: Log,
    resolve: Callable[[Settings], Config],
    given: Collection[str],
    has_environment: bool,
    has_torso: bool,
    has_own_spaces: bool,
    describe: Callable[[], None],
) -> Tuple[Config, List[Any], Log]:
    """The settings, the `folds` of the run's record, and the log with the scales that its numbers get.

    `resolve` adds its argument to the user's choices. Keys that are `given` are not chosen.
    `describe` shows the log before any long wait, so that a misread one is seen at once.
    """
    config = resolve({})
    is_asked_for = algorithm_named(config.agent.algo or "").is_cross_validated
    trained_on = split(log, config.data.holdout)[0] if config.data.holdout else log
    suits = can_be_fitted(trained_on) and _is_plain(config) and not has_torso
    if is_asked_for and not suits:
        raise UserError(
            f"{config.agent.algo} needs at least {FEWEST_STEPS} steps, each a choice among up to "
            f"{MOST_ACTIONS:,} actions, and a network without images, items, memory or a torso. "
            "Leave out --algo, or give another."
        )
    # With an environment the run may go on there, which this algorithm cannot.
    if is_asked_for or (suits and not has_environment and not _is_set_up_for_another(config, given)):
        describe()
        logger.info("Choosing a model on rows that it is not fitted to.")
        algo = {"agent.algo": FQI.name}
        with threadpool_limits(1):  # Sums are then taken in one order, and no idle thread spins.
            scaled = with_log_scales(log) if has_own_spaces else log
            trials = Trials(trained_on._replace(spec=scaled.spec), resolve(algo), given)
            if is_asked_for or is_one_step(log) or trials.noise_to_effect() > _NOISY:
                chosen, folds = trials.settings()
                return resolve({**algo, **chosen}), folds, scaled
    if has_environment or "data.holdout" in given or log.episodes < FEWEST_TO_HOLD_OUT:
        return config, [], log
    holdout = float(f"{min(_HOLDOUT, MOST_ROWS / len(log.rewards)):.2g}")
    return resolve({"data.holdout": holdout}), [], log


def unseen_part(log: Log, config: Config, folds: Any) -> Optional[Log]:
    """Of a run's own log: the held-out episodes, or else the rows on which it was cross-validated."""
    if config.data.holdout:
        held_out = split(log, config.data.holdout)[1]
        return held_out.spread_sample(MOST_ROWS) if held_out.episodes else None
    return sample_of(log) if folds else None


def _is_plain(config: Config) -> bool:
    network = config.network
    return not (config.has_memory or config.frames > 1 or network.items or network.torso)


def _is_set_up_for_another(config: Config, given: Collection[str]) -> bool:
    usual = {*algorithm_named(config.agent.algo or "").settings, *_OF_OTHERS}
    return config.agent.factored or any(key in usual and key not in FQI.settings for key in given)
