"""The algorithms. Each is a Head; see base.py."""

from typing import Dict, Type

from rl_estimator.heads.base import Head
from rl_estimator.heads.deterministic import DeterministicHead
from rl_estimator.heads.q import QHead
from rl_estimator.heads.reinforce import ReinforceHead
from rl_estimator.heads.sac import SacHead

HEADS: Dict[str, Type[Head]] = {
    "dqn": QHead,
    "ddpg": DeterministicHead,
    "td3": DeterministicHead,
    "sac": SacHead,
    "reinforce": ReinforceHead,
}
