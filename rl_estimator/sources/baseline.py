"""The baseline's own episodes, and the settings that a run which learns from it takes from them."""

import logging
import math
from typing import List, Optional

import numpy as np

from rl_estimator.algorithms import algorithm_named
from rl_estimator.algorithms.record import Settings
from rl_estimator.config.loading import as_assignments
from rl_estimator.envs.rollouts import Outcome, selection_seeds
from rl_estimator.errors import number
from rl_estimator.run_spec import RunSpec, for_evaluation
from rl_estimator.sources.exploration import DISTURBED_SHARE

_RANDOM_EPISODES = 10
_SHARE_OF_ROOM = 0.2  # The least spread, as a share of the distance to the nearer bound.
_FINEST_SPREAD, _USUAL_SPREAD = 1e-4, 0.5

logger = logging.getLogger(__name__)


def baseline_episodes(run: RunSpec, evaluated: Optional[RunSpec]) -> List[Outcome]:
    """The selection episodes. Even a run without evaluations plays them, so that a fault shows at once."""
    if not run.config.train.baseline:
        return []
    evaluated = evaluated or for_evaluation(run)
    with evaluated.played_by(run.rule(), run.config.seed) as (rollouts, player):
        return list(rollouts.play_for_selection(player, run.config))


def near_the_rule(run: RunSpec, evaluated: Optional[RunSpec], episodes: List[Outcome]) -> RunSpec:
    """A new run, with the keys that were left to the baseline."""
    if not run.config.follows_baseline:
        return run
    changes = _choices(run, evaluated or for_evaluation(run), episodes)
    changes = {key: value for key, value in changes.items() if run.undecided.get(key, value) != value}
    if changes:
        logger.info("Chosen from the baseline's episodes: %s.", as_assignments(changes))
    return run.with_settings(changes)


def _choices(run: RunSpec, evaluated: RunSpec, episodes: List[Outcome]) -> Settings:
    config, few = run.config, episodes[:_RANDOM_EPISODES]
    if "train.baseline_weight" in run.undecided:
        with evaluated.played_by(None, config.seed) as (rollouts, player):
            by_chance = list(rollouts.play(player, selection_seeds(config.seed, range(len(few)))))
        own, random = (np.mean([outcome.total_reward for outcome in x]) for x in (few, by_chance))
        if own <= random:
            logger.warning(
                "The baseline returns %s, and random actions %s, so the run does not learn from it.",
                number(own),
                number(random),
            )
            return {"train.baseline_weight": 0.0}
    chosen: Settings = {}
    lower = {}
    if config.exploration.kind == "epsilon_greedy":
        lower["exploration.initial_epsilon"] = max(DISTURBED_SHARE, config.exploration.final_epsilon)
    if run.spec.actions.dimensions:
        chosen["train.baseline_spread"] = spread = config.train.baseline_spread or _spread(episodes)
        noise = math.exp(np.mean(np.log(run.with_settings(chosen).config.baseline_noise)))
        if config.exploration.kind in ("gaussian", "ornstein_uhlenbeck"):
            lower.update({"exploration.noise_scale": noise, "exploration.final_noise_scale": noise})
        entropy = len(spread) * math.log(noise * math.sqrt(2 * math.pi * math.e))
        own_keys = {"agent.target_noise": noise, "agent.target_entropy": entropy}
        read = algorithm_named(config.agent.algo or "").settings
        lower.update({key: value for key, value in own_keys.items() if key in read})
    now = config.flat()
    return {
        **chosen,
        **{key: _rounded(x) for key, x in lower.items() if now[key] is not None and x < now[key]},
    }


def _spread(episodes: List[Outcome]) -> List[float]:
    """The deviation of each continuous dimension. A rule that hardly moves says little of the right scale."""
    steps = sum(outcome.length for outcome in episodes)
    mean, mean_square = np.sum([outcome.action_moments for outcome in episodes], axis=0) / steps
    spread = np.maximum(np.sqrt(np.maximum(mean_square - mean**2, 0)), _SHARE_OF_ROOM * (1 - np.abs(mean)))
    return [_rounded(x) for x in np.where(spread > _FINEST_SPREAD, spread, _USUAL_SPREAD)]


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
