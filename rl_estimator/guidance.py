"""How firmly a run is held to its baseline: the weight of the imitation term, as the run goes.

The weight keeps halving, so a rule that the policy has matched is soon let go. An evaluation that shows the
policy to have fallen behind takes the last stretch back, and as much again.
"""

from typing import Dict, Sequence

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.envs.limits import limits_of, samples_of
from rl_estimator.envs.rollouts import Outcome
from rl_estimator.run_state import RunState, Scores

# A critic needs some thousands of steps in any run, and a long run is one that is expected to learn slowly.
_SHORTEST_HALF_LIFE, _HALF_LIFE_SHARE = 3000, 0.03
_MOST_TAKEN_BACK = 0.75  # Of all steps, so that no rule holds a run for ever.
_STANDARD_ERRORS = 1.0


def weight(config: Config, state: RunState) -> float:
    half_life = max(_SHORTEST_HALF_LIFE, _HALF_LIFE_SHARE * (config.agent.schedule_steps or 0))
    steps = state.counters.env_steps - state.scores.steps_taken_back
    return config.train.baseline_weight * 0.5 ** (steps / half_life)


def metrics(config: Config, state: RunState) -> Dict[str, float]:
    return {"baseline_weight": weight(config, state)} if config.follows_baseline else {}


def steer(
    config: Config, scores: Scores, env_steps: int, ours: Sequence[Outcome], theirs: Sequence[Outcome]
) -> None:
    """Takes an evaluation's episodes and the baseline's, in order, before `scores` record it."""
    before, period = scores.latest["env_steps"] if scores.latest else 0, config.eval.every_steps
    # A longer run would not have had the evaluation that only the end of this one brings about.
    if not config.follows_baseline or env_steps // period == before // period:
        return
    # Keeping a limit that the rule breaks may well cost some return.
    if any(sample.is_broken() for sample in samples_of(limits_of(config), [o.info for o in theirs], (), {})):
        return
    gains = np.array([own.total_reward - other.total_reward for own, other in zip(ours, theirs)])
    luck = _STANDARD_ERRORS * gains.std() / np.sqrt(max(len(gains) - 1, 1))
    # A copy may always stay a little under its rule, and holding it longer would not help.
    peak = (scores.latest or {}).get("highest_return", np.inf)
    lead_over_peak = np.mean([own.total_reward for own in ours]) - peak
    if max(gains.mean(), lead_over_peak) < -luck:
        scores.steps_taken_back = min(scores.steps_taken_back + 2 * period, int(_MOST_TAKEN_BACK * env_steps))
