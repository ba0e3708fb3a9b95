"""What the record of an algorithm holds, and all that its defaults may depend on."""

import math
from typing import Any, Callable, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Union

from rl_estimator.specs import Actions, EnvSpec
from rl_estimator.specs.items import items_in

Settings = Dict[str, Any]  # By dotted key.

DISCRETE, CONTINUOUS = ("discrete", "multi_discrete"), ("continuous",)
ANY_ACTIONS = (*DISCRETE, *CONTINUOUS, "mixed")


class Findings(NamedTuple):
    """What warm-up, or a log, shows of a task. Each is the same in any units of reward."""

    episode_steps: Optional[int]  # The time limit, or else the length that every episode had.
    ends_early: bool  # Some episode terminated before that.
    pays_at_the_end: bool  # Last steps earn far more, or less, than the others.
    pays_often: bool  # The rewards' spread is that of most steps, and not of a few.
    shows_nothing: float  # From 0 to 1, where no episode ended early, and rewards follow from actions alone.
    mean_episode_steps: float = 0.0  # Of a log.


class Situation(NamedTuple):
    """A run as its defaults see it. An environment's name is not among it."""

    settings: Settings  # The user's choices over the base values.
    chosen: Settings
    sampling: str
    spec: Optional[EnvSpec] = None  # None until the task is known.
    findings: Optional[Findings] = None

    def sets(self, *keys: str) -> bool:
        return any(key in self.chosen for key in keys)

    @property
    def on_logs(self) -> bool:
        return bool(self.settings["data.files"])

    @property
    def may_follow_baseline(self) -> bool:
        keys = "train.baseline", "train.learn_from_baseline", "train.warm_start_from"
        return not self.on_logs and starts_from_a_rule(*(self.settings[key] for key in keys))

    @property
    def replays(self) -> bool:
        return self.sampling == "replay"

    @property
    def has_core(self) -> bool:
        return self.settings["network.core"] != "none"

    @property
    def has_images(self) -> bool:
        return self.spec is not None and self.spec.has_images

    @property
    def is_dense(self) -> bool:
        """True for a network of dense layers alone."""
        return not (self.has_core or self.has_images)

    @property
    def is_tabular(self) -> bool:
        """True if the observation is one category."""
        parts = self.spec.observations if self.spec else []
        return len(parts) == 1 and parts[0].kind == "categorical" and len(parts[0].sizes) == 1

    @property
    def chooses_an_item(self) -> bool:
        items = self.spec and items_in(self.spec, self.settings["network.items"])
        return bool(items and items.chooses_a_row)

    @property
    def has_goals(self) -> bool:
        return self.spec is not None and self.spec.goals is not None

    @property
    def budget(self) -> int:
        """The run's first total, which stays when the run is made longer."""
        return self.settings["agent.schedule_steps"] or self.settings["train.env_steps"]

    @property
    def continuous_dimensions(self) -> int:
        return self.spec.actions.dimensions if self.spec else 0

    @property
    def combinations(self) -> int:
        """How many actions several discrete dimensions make together; 0 for any other actions."""
        return self.spec.actions.count if self.spec and len(self.spec.actions.choice_counts) > 1 else 0


def starts_from_a_rule(baseline: Optional[str], is_wanted: bool, warm_start_from: Optional[str]) -> bool:
    """A warm start has a policy to begin with already."""
    return baseline not in (None, "", "random") and is_wanted and not warm_start_from


class Rule(NamedTuple):
    """A default that is computed."""

    description: str
    value: Callable[[Situation], Any]


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low` and 1 from `high` on, with each doubling between them counting alike."""
    return math.log(min(max(value, low), high) / low) / math.log(high / low)


def between(first: float, last: float, share: Callable[[Situation], float], multiple: int = 0) -> Rule:
    """A default that moves geometrically from one value to another, as `share` goes from 0 to 1."""

    def value(run: Situation) -> float:
        exact = first * (last / first) ** share(run)
        return multiple * round(exact / multiple) if multiple else float(f"{exact:.3g}")

    return Rule(f"from {first:,} to {last:,}", value)


class Layer(NamedTuple):
    """Defaults for some runs. Later layers lie over earlier ones, and the user's choices over all."""

    description: str  # Of those runs, for docs/reference/config.md.
    applies: Callable[[Situation], bool]
    settings: Settings


def always(settings: Settings) -> Layer:
    return Layer("Any task", lambda run: True, settings)


class Range(NamedTuple):
    """Of whole numbers, if its ends are integers."""

    low: Union[int, float]
    high: Union[int, float]
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


Space = Dict[str, Union[Range, List[Any]]]


def halved_and_doubled(size: int) -> List[int]:
    """Sizes stay near the untuned ones, so that no trial costs many times what the user expects."""
    return sorted({max(1, size // 2), size, 2 * size})


class Algorithm(NamedTuple):
    name: str
    head: str  # module:Class. A path, since settings load without TensorFlow.
    actions: Tuple[str, ...]
    exploration: Tuple[str, ...]  # The first that suits the actions is the default.
    settings: Tuple[str, ...]  # Those that it reads, of the keys that some algorithm does not.
    sampling: str = "replay"
    defaults: Sequence[Layer] = ()  # Over those in defaults.py.
    refusals: Callable[[Settings, Actions], Iterable[str]] = lambda settings, actions: ()
    search_space: Callable[[Settings], Space] = lambda settings: {}  # Beside what every study searches.
    left_to_warmup: Tuple[str, ...] = ()  # On dense layers, beside the keys that every algorithm leaves.
    is_for_logs: bool = False
    is_cross_validated: bool = False  # offline/choosing/ sets it up, from fits of its own.
    improved_by: Optional[str] = None  # If it only copies a log, and has no values: who can go on from it.
    head_defaults: Mapping[str, Any] = {}  # What a user's head asks for. It lies over every layer.

    def explorations(self, actions: Actions) -> Tuple[str, ...]:
        """The kinds of exploration open to it on such actions."""
        unsuited = ("gaussian", "ornstein_uhlenbeck") if actions.factors else ("epsilon_greedy",)
        return tuple(kind for kind in self.exploration if kind not in unsuited)
