"""The settings that say how to read logged steps."""

from typing import Any, List, Optional

from pydantic import BeforeValidator
from typing_extensions import Annotated

from rl_estimator.config.types import AS_LIST, Section, Size, setting


def _as_name(value: Any) -> Any:
    """YAML reads a column called 0 as a number."""
    return str(value) if type(value) is int else value


Name = Annotated[str, BeforeValidator(_as_name)]
Names = Annotated[List[Name], AS_LIST]


class DataConfig(Section):
    files: Annotated[List[str], AS_LIST] = setting([], "Logs to learn from, and no environment: `--data`.")
    updates: Size = setting(20_000, "The length of a run on logs.")
    observation: Names = setting([], "A table's columns of what was known before the action.", fixed=True)
    action: Names = setting([], "Its columns of actions.", fixed=True)
    reward: Name = setting("reward", "Its column of rewards.", fixed=True)
    episode: Optional[Name] = setting(
        None, "The column that names episodes. Unset: `episode`, or else each row is one.", fixed=True
    )
    time: Optional[Name] = setting(None, "The column that orders an episode's rows.", fixed=True)
    terminated: Optional[Name] = setting(None, "The column that marks an episode's true end.", fixed=True)
    truncated: Optional[Name] = setting(None, "The column that marks where an episode was cut.", fixed=True)
    last_row: str = setting(
        "auto",
        "How an episode ends where no column marks that. `auto` is `cut`, or asks where that is in doubt.",
        choices="auto terminated cut",
        fixed=True,
    )
    probability: Optional[Name] = setting(
        None, "The column of the probabilities that the logged actions had."
    )
    action_kind: str = setting(
        "auto",
        "`auto` is discrete for text, and for up to 100 different numbers that are whole or recur.",
        choices="auto discrete continuous",
        fixed=True,
    )
    categories: Names = setting(
        [], "Columns that hold categories, though they look like numbers.", fixed=True
    )
    decimal: str = setting("auto", "A CSV file's decimal mark.", choices="auto point comma")
    time_format: Optional[str] = setting(
        None, "How times are written, such as `%d/%m/%Y`, if that is unclear."
    )
    guess: bool = setting(
        False, "Where a log is unclear, take the likelier reading with a warning, and do not ask."
    )
