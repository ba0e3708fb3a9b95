"""Which discount a run learns with. The returns of its own episodes decide.

A short horizon learns faster, and is blind to far payoffs. So the run begins with it, tries the long one, and
goes back. If its episodes then earn clearly less than those of the trial did, despite the further training,
the short horizon has changed the goal, and the long one takes over for good. If neither is clearly better,
the run goes on midway between them, where either mistake costs least.
"""

import logging
from typing import Any, Dict, List, Sequence

import numpy as np

from rl_estimator.config.schema import AgentConfig

# As shares of `agent.schedule_steps`.
_TRIAL_BEGINS, _TRIAL_ENDS = 0.2, 0.55
_BLOCK = 0.05  # Episodes are judged in blocks of at least this length.
_STAGES = {
    "first": (0, _BLOCK),
    "before_trial": (_TRIAL_BEGINS - _BLOCK, _TRIAL_BEGINS),
    "trial": (_TRIAL_ENDS - 2 * _BLOCK, _TRIAL_ENDS),  # Only its end, since values need time to look further.
    "block": (_TRIAL_ENDS, np.inf),
}
# A reach is a share of the way from the short horizon to the long one, on a logarithmic scale.
_SHORT, _MIDWAY, _LONG = 0.0, 0.5, 1.0
_STANDARD_ERRORS = 2.0
_MOST_RETURNS = 1000  # Bounds the saved state.

logger = logging.getLogger(__name__)


class Horizon:
    def __init__(self, agent: AgentConfig) -> None:
        self.agent = agent
        self.reach_outside_trial = _SHORT
        self._since_round: List[float] = []
        self._returns: Dict[str, List[float]] = {stage: [] for stage in _STAGES}
        self._block_began = _TRIAL_ENDS
        self._lengths: List[int] = []  # The first two different ones.

    def reach(self, env_steps: int) -> float:
        if self.agent.long_discount is None:
            return _SHORT
        is_tried = not self._ends_early() and _TRIAL_BEGINS <= self._progress(env_steps) < _TRIAL_ENDS
        return _LONG if is_tried else self.reach_outside_trial

    def discount(self, env_steps: int) -> float:
        short, long, reach = self.agent.discount, self.agent.long_discount, self.reach(env_steps)
        if long is None or reach == _SHORT:
            return short
        return long if reach == _LONG else round(1 - (1 - short) ** (1 - reach) * (1 - long) ** reach, 4)

    def take_in(self, returns: Sequence[float], lengths: Sequence[int]) -> None:
        """Those of the training episodes that have just ended."""
        if self._is_open():
            self._since_round += returns
            self._lengths = list(dict.fromkeys([*self._lengths, *lengths]))[:2]
            if self._ends_early():
                self._since_round = []
                logger.info("Episodes differ in length, so the run does without agent.long_discount.")

    def judge(self, env_steps: int) -> None:
        """Before each round. Episodes are dated by it, since a stop can divide the steps between rounds."""
        if not self._is_open():
            return
        progress, ended, self._since_round = self._progress(env_steps), self._since_round, []
        for stage, (begins, ends) in _STAGES.items():
            if ended and begins < progress <= ends:
                self._returns[stage] = [*self._returns[stage], *ended][-_MOST_RETURNS:]
        if progress >= self._block_began + _BLOCK and len(self._returns["block"]) > 1:
            if self._earned_more("trial", "block"):
                self._go_on_with(_LONG, "Episodes earned more under the long horizon", env_steps)
            elif self.reach_outside_trial == _SHORT and not self._earned_more("block", "trial"):
                self._go_on_with(_MIDWAY, "Neither horizon earned clearly more", env_steps)
            self._returns["block"], self._block_began = [], progress
        elif progress >= _TRIAL_ENDS and self._only_the_long_horizon_has_helped():
            self._go_on_with(_LONG, "Only the long horizon raised the return", env_steps)

    def state(self) -> Dict[str, Any]:
        return {
            "since_round": self._since_round,
            "returns": self._returns,
            "block_began": self._block_began,
            "lengths": self._lengths,
            "reach": self.reach_outside_trial,
        }

    def restore(self, state: Dict[str, Any]) -> None:
        self._since_round, self._returns = state["since_round"], state["returns"]
        self._block_began, self.reach_outside_trial = state["block_began"], state["reach"]
        self._lengths = state["lengths"]

    def _is_open(self) -> bool:
        is_decided = self.reach_outside_trial == _LONG or self._ends_early()
        return self.agent.long_discount is not None and not is_decided

    def _go_on_with(self, reach: float, reason: str, env_steps: int) -> None:
        self.reach_outside_trial = reach
        logger.info("%s, so the run goes on with a discount of %g.", reason, self.discount(env_steps))

    def _only_the_long_horizon_has_helped(self) -> bool:
        return self._earned_more("first", "before_trial") and self._earned_more("trial", "first")

    def _ends_early(self) -> bool:
        """Under a discount near 1, one such ending outweighs all that the other steps could teach."""
        return len(self._lengths) > 1

    def _progress(self, env_steps: int) -> float:
        assert self.agent.schedule_steps
        return env_steps / self.agent.schedule_steps

    def _earned_more(self, stage: str, other: str) -> bool:
        samples = self._returns[stage], self._returns[other]
        if min(map(len, samples)) < 2:
            return False
        error = np.sqrt(sum(np.var(sample, ddof=1) / len(sample) for sample in samples))
        return bool(np.mean(samples[0]) - np.mean(samples[1]) > _STANDARD_ERRORS * error)
