"""Whether an export answers as its checkpoint does."""

from typing import Any, Dict, List

import numpy as np

from rl_estimator.acting.policy import Predictor
from rl_estimator.arrays import Arrays
from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, Actions, DiscreteActions, EnvSpec

_TOLERANCE = 1e-4  # Relative to the largest value of an output, where that is above 1.


def require_agreement(
    exported: Predictor, original: Predictor, description: Dict[str, Any], observations: Arrays
) -> None:
    """The checkpoint sees `observations` in order, carrying its state. The export gets the same inputs."""
    names, size = list(description["outputs"]), description["state_size"]
    actions = EnvSpec.from_json(description["spaces"]).actions
    state = {"state": np.zeros((1, size), np.float32)} if size else {}
    questions, answers = [], []
    for row in range(len(next(iter(observations.values())))):
        if ACTION_MASK in observations and not observations[ACTION_MASK][row].any():
            continue  # An episode's last observation, on which nothing acts.
        questions.append({**{name: column[row : row + 1] for name, column in observations.items()}, **state})
        answers.append(original(questions[-1], names))
        state = {"state": answers[-1]["next_state"]} if size else {}
    if not questions:
        raise UserError("This checkpoint holds no observation to check an export on. Train for longer.")
    # The batch also exposes a torso that mixes rows, or draws the same random numbers in each new session.
    for inputs, expected in [*zip(questions, answers), (_joined(questions), _joined(answers))]:
        found = exported(inputs, names)
        for name in names:
            if not _agrees(name, found[name], expected, actions):
                raise UserError(
                    f"The export's {name} differs from the checkpoint's, so nothing was written. "
                    "Outside training, does the torso draw random numbers or mix the rows of a batch?"
                )


def _joined(rows: List[Arrays]) -> Arrays:
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _agrees(name: str, found: np.ndarray, outputs: Arrays, actions: Actions) -> bool:
    expected = outputs[name]
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if name != "action":
        return _close(found, expected, _TOLERANCE * max(1, np.abs(expected).max()))
    if isinstance(actions, DiscreteActions):
        # Rounding may settle two all but equal scores either way.
        rows = np.arange(len(found))
        scores = outputs.get("q_values", outputs.get("probabilities"))
        if scores is None:
            return bool((found == expected).all())
        chosen, best = (scores[rows, actions.from_env(action)] for action in (found, expected))  # type: ignore
        return _close(chosen, best, 1e-6 * max(1, np.abs(best).max()))
    reach = max(1, np.abs(actions.low + actions.high).max())
    return _close(found, expected, max(_TOLERANCE * reach, found.dtype.kind != "f"))


def _close(found: np.ndarray, expected: np.ndarray, bound: float) -> bool:
    return bool((np.abs(found.astype(np.float64) - expected) <= bound).all())
