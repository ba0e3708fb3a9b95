"""An old run, and where among its weights the spaces show."""

import re
from typing import Any, Dict, List, NamedTuple, Optional

from rl_estimator.config.schema import Config
from rl_estimator.model.agent import Agent
from rl_estimator.model.heads import head_class
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays

ONLINE, TARGET = "online/", "target/"
STATISTICS, REWARD_STATISTICS = "statistics/", "statistics/reward/"
ACTORS, CRITICS = "actor|policy", r"critic_\d"
_ALL_NETWORKS = f"{ACTORS}|{CRITICS}|q|critic|baseline|state_value"
_FIRST_OF_FITTED_Q = "(q|logger)/(linear/output|network/hidden_0)"
MOST_SHOWN = 8  # Places or names, in a message.


class OldRun(NamedTuple):
    config: Config
    spec: EnvSpec
    weights: Arrays  # By variable name.
    reward_per_step: Optional[float]  # In the evaluation of these weights, if there was one.
    origin: Dict[str, Any] = {}  # Its folder, and the step of these weights.
    has_long_horizon: bool = False  # They were learned with `agent.long_discount`.


class OldWeights:
    """`values` begin as those of the `old` run, and are changed in place to suit the new `agent`."""

    def __init__(self, old: OldRun, agent: Agent, has_torso: bool) -> None:
        self.old, self.agent, self.values = old, agent, dict(old.weights)
        self.first = "hidden_0" if old.config.network.hidden else "output"
        # The layers that items share have other names and shapes than those that are changed here.
        self.knows_head = all(
            head_class(c.agent.algo).policy_kind and not c.network.items for c in (old.config, agent.config)
        )
        # The layers that take the torso's output, if it is the encoded observation and we know them all.
        self.readers: Optional[str] = None
        if not has_torso and old.config.has_memory and old.config.network.before_core:
            self.readers = "before_core/hidden_0"
        elif not has_torso and not old.config.has_memory and self.knows_head:
            self.readers = f"({_ALL_NETWORKS})/{self.first}|{_FIRST_OF_FITTED_Q}"

    def layers(self, pattern: str) -> List[str]:
        """The prefixes of the dense layers that match, in both copies of the network."""
        found = (re.fullmatch(f"((?:online|target)/(?:{pattern})/)kernel", name) for name in self.values)
        return [match[1] for match in found if match]

    def present(self, layer: str, *names: str) -> List[str]:
        return [layer + name for name in names if layer + name in self.values]
