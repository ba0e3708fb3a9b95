"""How a goal task judges goals other than its own."""

from dataclasses import asdict, dataclass
from typing import Any, Dict, Optional, Tuple

from rl_estimator.specs.action_spaces import with_tuples

ACHIEVED_KEY, DESIRED_KEY = "achieved_goal", "desired_goal"
ACHIEVED, DESIRED = f"observation_{ACHIEVED_KEY}", f"observation_{DESIRED_KEY}"
REWARD, TERMINATED = "compute_reward", "compute_terminated"


@dataclass(frozen=True)
class InfoPart:
    """A key of `info` that the methods read. Replay keeps it as floats, with NaN where it was absent."""

    key: str
    shape: Tuple[int, ...] = ()
    dtype: str = "float64"  # As the environment gives it.

    @property
    def column(self) -> str:
        # A column's name goes into archives, so it holds none of the user's text.
        return f"info_{self.key.encode().hex()}"


@dataclass(frozen=True)
class Goals:
    forms: Dict[str, str]  # For each method that the environment has, how it takes many steps.
    info: Tuple[InfoPart, ...] = ()

    def to_json(self) -> Dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Optional[Dict[str, Any]]) -> Optional["Goals"]:
        return cls(data["forms"], tuple(InfoPart(**with_tuples(p)) for p in data["info"])) if data else None
