"""Which of two discounts a run learns with. The returns of its own episodes decide.

A short horizon learns faster, and is blind to far payoffs. So the run begins with it, tries the long one, and
goes back. If its episodes then earn clearly less than those of the trial did, despite the further training,
the short horizon has changed the goal, and the long one takes over for good.
"""

import logging
from typing import Any, Dict, List, Sequence

import numpy as np

from rl_estimator.config.schema import AgentConfig

# As shares of `agent.schedule_steps`. Values need time to look further, so only the trial's end is judged.
_TRIAL_BEGINS, _JUDGED_FROM, _TRIAL_ENDS = 0.2, 0.45, 0.55
_BLOCK = 0.05  # The later episodes are judged in blocks of at least this length.
_STANDARD_ERRORS = 2.0
_MOST_RETURNS = 1000  # Bounds the saved state.

logger = logging.getLogger(__name__)


class Horizon:
    def __init__(self, agent: AgentConfig) -> None:
        self.agent = agent
        self._since_round: List[float] = []
        self._in_trial: List[float] = []
        self._in_block: List[float] = []
        self._block_began = _TRIAL_ENDS
        self.stays_long = False

    def is_long(self, env_steps: int) -> bool:
        if self.agent.long_discount is None:
            return False
        return self.stays_long or _TRIAL_BEGINS <= self._progress(env_steps) < _TRIAL_ENDS

    def discount(self, env_steps: int) -> float:
        long = self.agent.long_discount
        return long if long is not None and self.is_long(env_steps) else self.agent.discount

    def take_in(self, returns: Sequence[float]) -> None:
        """Those of the training episodes that have just ended."""
        if self.agent.long_discount is not None and not self.stays_long:
            self._since_round += returns

    def judge(self, env_steps: int) -> None:
        """Before each round. Episodes are dated by it, since a stop can divide the steps between rounds."""
        ended, self._since_round = self._since_round, []
        if not ended or self._progress(env_steps) < _JUDGED_FROM:
            return
        judged = self._in_trial if self._progress(env_steps) <= _TRIAL_ENDS else self._in_block
        judged[:] = [*judged, *ended][-_MOST_RETURNS:]
        if len(self._in_block) < 2 or self._progress(env_steps) < self._block_began + _BLOCK:
            return
        self.stays_long = _is_clearly_above(self._in_trial, self._in_block)
        self._in_block, self._block_began = [], self._progress(env_steps)
        if self.stays_long:
            logger.info(
                "Episodes earned more with the discount of %g than with %g, so the run goes on with it.",
                self.agent.long_discount,
                self.agent.discount,
            )

    def state(self) -> Dict[str, Any]:
        return {
            "since_round": self._since_round,
            "in_trial": self._in_trial,
            "in_block": self._in_block,
            "block_began": self._block_began,
            "stays_long": self.stays_long,
        }

    def restore(self, state: Dict[str, Any]) -> None:
        self._since_round = list(state["since_round"])
        self._in_trial, self._in_block = list(state["in_trial"]), list(state["in_block"])
        self._block_began, self.stays_long = state["block_began"], state["stays_long"]

    def _progress(self, env_steps: int) -> float:
        assert self.agent.schedule_steps
        return env_steps / self.agent.schedule_steps


def _is_clearly_above(returns: Sequence[float], others: Sequence[float]) -> bool:
    if len(returns) < 2:
        return False
    error = np.sqrt(sum(np.var(sample, ddof=1) / len(sample) for sample in (returns, others)))
    return bool(np.mean(returns) - np.mean(others) > _STANDARD_ERRORS * error)
