"""Whether an export answers as its checkpoint does."""

from typing import Any, Dict, List

import numpy as np

from rl_estimator.acting.words import Predictor
from rl_estimator.arrays import Arrays
from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, Actions, EnvSpec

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
        if ACTION_MASK in observations and not actions.allows_any(observations[ACTION_MASK][row]):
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
            if not _agrees(name, found, expected, actions):
                raise UserError(
                    f"The export's {name} differs from the checkpoint's, so nothing was written. "
                    "Outside training, does the torso draw random numbers or mix the rows of a batch?"
                )


def _joined(rows: List[Arrays]) -> Arrays:
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _agrees(name: str, found: Arrays, expected: Arrays, actions: Actions) -> bool:
    if (found[name].shape, found[name].dtype) != (expected[name].shape, expected[name].dtype):
        return False
    space = next((part.space for part in actions.parts if part.name == name), None)
    if space is None:
        return _close(found[name], expected[name], _TOLERANCE * max(1, np.abs(expected[name]).max()))
    if not space.sizes:
        reach = max(1, np.abs(space.low + space.high).max())
        return _close(found[name], expected[name], max(_TOLERANCE * reach, found[name].dtype.kind != "f"))
    scores = expected.get("q_values", expected.get("probabilities"))
    if scores is None or (found[name] == expected[name]).all():
        return bool((found[name] == expected[name]).all())
    # Rounding may settle two all but equal scores either way.
    chosen, best = (np.take_along_axis(scores, _places(outputs, actions), 1) for outputs in (found, expected))
    return _close(chosen, best, 1e-6 * max(1, np.abs(best).max()))


def _places(outputs: Arrays, actions: Actions) -> np.ndarray:
    return actions.places(actions.from_env(actions.assemble([outputs[part.name] for part in actions.parts])))


def _close(found: np.ndarray, expected: np.ndarray, bound: float) -> bool:
    return bool((np.abs(found.astype(np.float64) - expected) <= bound).all())
