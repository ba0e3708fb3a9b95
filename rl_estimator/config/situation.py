"""All that a default may depend on. An environment's name is not among it."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional

from rl_estimator.config.algorithms import ALGORITHMS, algorithm
from rl_estimator.config.schema import Config
from rl_estimator.specs import EnvSpec, Input

Settings = Dict[str, Any]


class Situation(NamedTuple):
    plain: Config  # The user's choices over the schema's defaults.
    chosen: Settings
    spec: Optional[EnvSpec]  # None until the environment is known.

    @property
    def algo(self) -> str:
        return self.plain.agent.algo or ""

    @property
    def core(self) -> bool:
        return self.plain.has_memory

    @property
    def sampling(self) -> str:
        is_known = self.algo in ALGORITHMS or (self.algo and self.spec)
        return algorithm(self.algo).sampling if is_known else "replay"

    @property
    def replays(self) -> bool:
        return self.sampling == "replay"

    @property
    def images(self) -> bool:
        return self.spec is not None and self.spec.has_images

    @property
    def is_dense(self) -> bool:
        """True for a network of dense layers alone."""
        return not (self.core or self.images)

    @property
    def has_numbered_states(self) -> bool:
        """True if the observation is one category."""
        parts = self.spec.observations if self.spec else []
        return len(parts) == 1 and parts[0].kind == "categorical" and len(parts[0].sizes) == 1

    @property
    def has_goals(self) -> bool:
        return self.spec is not None and self.spec.goals is not None

    @property
    def budget(self) -> int:
        """The run's first total, which stays when the run is made longer."""
        return self.plain.agent.schedule_steps or self.plain.train.env_steps

    @property
    def continuous_dimensions(self) -> int:
        return self.spec.actions.dimensions if self.spec else 0

    @property
    def combinations(self) -> int:
        """How many actions several discrete dimensions make together; 0 for any other actions."""
        return self.spec.actions.count if self.spec and len(self.spec.actions.choice_counts) > 1 else 0

    def sets(self, *keys: str) -> bool:
        return any(key in self.chosen for key in keys)


def normalized_inputs(config: Config, spec: EnvSpec) -> List[Input]:
    return [field for field in spec.inputs if field.kind == "box" and config.network.normalize_observations]


class Rule(NamedTuple):
    """A default that is computed."""

    words: str
    value: Callable[[Situation], Any]


class Layer(NamedTuple):
    """Defaults for some runs. Later layers lie over earlier ones, and the user's choices over all."""

    runs: str  # In words, for docs/reference/config.md.
    applies: Callable[[Situation], bool]
    settings: Settings
