"""Which of two discounts a run learns with. The returns of its own episodes decide.

A short horizon learns faster, and is blind to far payoffs. So the run begins with it, tries the long one, and
goes back. If its episodes then earn clearly less than those of the trial did, despite the further training,
the short horizon has changed the goal, and the long one takes over for good.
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
_STANDARD_ERRORS = 2.0
_MOST_RETURNS = 1000  # Bounds the saved state.

logger = logging.getLogger(__name__)


class Horizon:
    def __init__(self, agent: AgentConfig) -> None:
        self.agent = agent
        self.stays_long = False
        self._since_round: List[float] = []
        self._returns: Dict[str, List[float]] = {stage: [] for stage in _STAGES}
        self._block_began = _TRIAL_ENDS
        self._lengths: List[int] = []  # The first two different ones.

    def is_long(self, env_steps: int) -> bool:
        if self.agent.long_discount is None:
            return False
        is_tried = not self._ends_early() and _TRIAL_BEGINS <= self._progress(env_steps) < _TRIAL_ENDS
        return self.stays_long or is_tried

    def discount(self, env_steps: int) -> float:
        long = self.agent.long_discount
        return long if long is not None and self.is_long(env_steps) else self.agent.discount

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
            self.stays_long = self._earned_more("trial", "block")
            self._returns["block"], self._block_began = [], progress
        elif progress >= _TRIAL_ENDS:
            self.stays_long = self._only_the_long_horizon_has_helped()
        if self.stays_long:
            logger.info(
                "Episodes earned more with the discount of %g than with %g, so the run goes on with it.",
                self.agent.long_discount,
                self.agent.discount,
            )

    def state(self) -> Dict[str, Any]:
        return {
            "since_round": self._since_round,
            "returns": self._returns,
            "block_began": self._block_began,
            "lengths": self._lengths,
            "stays_long": self.stays_long,
        }

    def restore(self, state: Dict[str, Any]) -> None:
        self._since_round, self._returns = state["since_round"], state["returns"]
        self._block_began, self.stays_long = state["block_began"], state["stays_long"]
        self._lengths = state["lengths"]

    def _is_open(self) -> bool:
        return self.agent.long_discount is not None and not (self.stays_long or self._ends_early())

    def _only_the_long_horizon_has_helped(self) -> bool:
        """A horizon under which learning lowered the return has lost already."""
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
