"""What a checkpoint, or a user's rule, would have done in each row of a log."""

from typing import Any, Dict, List, Optional

import numpy as np

from rl_estimator.envs.adapter import AS_GIVEN
from rl_estimator.envs.rules import Rule, RulePlayer
from rl_estimator.errors import UserError
from rl_estimator.model.acting import GraphActor
from rl_estimator.offline.log import Log
from rl_estimator.run_spec import RunSpec
from rl_estimator.specs import ACTION_MASK
from rl_estimator.system import randomness

_ROWS_AT_ONCE = 4096


def of_checkpoint(run: RunSpec, weights: str, log: Log) -> np.ndarray:
    """Of a policy without memory."""
    actions = np.zeros_like(log.actions)
    with run.acting_session(weights) as session:
        actor = GraphActor(session)
        for start in range(0, len(actions), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            seen = {name: column[rows] for name, column in log.observations.items()}
            actions[rows] = actor.greedy(seen, np.zeros((len(actions[rows]), 0), np.float32))[0]
    return actions


def of_rule(rule: Optional[Rule], log: Log, seed: int) -> np.ndarray:
    """None stands for random actions. A rule is asked in the log's order, and reset for each episode."""
    spec, actions = log.spec, log.actions.copy()
    masks = log.observations.get(ACTION_MASK)
    rows = np.arange(len(actions)) if masks is None else np.flatnonzero(spec.actions.allows_any(masks))
    if rule is None:
        seen = {name: column[rows] for name, column in log.observations.items()}
        actions[rows] = spec.random_actions(randomness.generator(seed, "random baseline"), seen)
        return actions
    player, ages = RulePlayer(rule, spec.actions), log.ages()
    given: Any = {**log.observations, AS_GIVEN: _table_rows(log) if spec.columns else _observations(log)}
    for row in rows:
        try:
            actions[row] = player.answer(given, row, is_first=not ages[row])[0]
        except UserError as error:
            seen = given[AS_GIVEN][row]
            if not spec.columns:
                raise UserError(f"At step {ages[row] + 1:,} of a logged episode, {error}") from None
            allowed = f" Its {', '.join(spec.allowed)} say what is allowed." if spec.allowed else ""
            raise UserError(
                f"In the row {seen!r:.300}, {error}\n"
                f"On this log, a rule gets a dict of the columns {', '.join(seen)}.{allowed}"
            ) from None
    return actions


def _table_rows(log: Log) -> List[Dict[str, Any]]:
    # By way of text, so that a float32 0.7 is the 0.7 that a rule compares it with.
    columns = {
        name: (values.astype(str).astype(float) if values.dtype == np.float32 else values).tolist()
        for name, values in {**log.spec.as_columns(log.observations, log.others), **log.unobserved}.items()
    }
    return [dict(zip(columns, cells)) for cells in zip(*columns.values())]


def _observations(log: Log) -> List[Any]:
    """As the environment gave them."""

    def nested(parts: Dict[Any, Any]) -> Any:
        if () in parts:
            return parts[()]
        keys = list(dict.fromkeys(path[0] for path in parts))
        members = {key: nested({p[1:]: x for p, x in parts.items() if p[0] == key}) for key in keys}
        return tuple(members.values()) if keys == list(range(len(keys))) else members

    fields = [field for field in log.spec.inputs if field.path or field.kind != "mask"]
    rows = zip(*(log.observations[field.name].copy() for field in fields))
    return [nested({field.path: value for field, value in zip(fields, row)}) for row in rows]
