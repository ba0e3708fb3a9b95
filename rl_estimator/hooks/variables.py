"""Sees to it that a resumed graph and its checkpoint agree."""

from typing import Any, Optional

from rl_estimator.compat import tf
from rl_estimator.errors import UserError
from rl_estimator.networks.weights import assign_values


class VariablesHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Made with the model's Saver. As a chief hook, it sets hooks' own variables before those hooks run."""

    def __init__(self, weights: Optional[str]) -> None:
        self._weights = weights
        self._restored = {variable.op.name: variable.shape.as_list() for variable in tf.global_variables()}
        self._stored = dict(tf.train.list_variables(weights)) if weights else {}

    def begin(self) -> None:
        """A torso or a head is code, and can change between runs while the settings stay the same."""
        before, now = self._stored, self._restored
        differences = [
            f"\n  {name}: {before.get(name, 'absent')} in the run, {now.get(name, 'absent')} now"
            for name in sorted({*before, *now})
            if before.get(name) != now.get(name) and name.startswith("online/")
        ]
        if self._weights and differences:
            raise UserError(
                f"The network has changed since this run began:{''.join(differences[:8])}\n"
                "Change the torso or the head back to resume, or give a new --model_dir."
            )

    def after_create_session(self, session: Any, coord: Any) -> None:
        """A hook's own variables come from the checkpoint if it has them, and else start anew."""
        variables = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES) if self._weights else []
        for variable in (variable for variable in variables if variable.op.name not in self._restored):
            if self._stored.get(variable.op.name) == variable.shape.as_list():
                assign_values(session, [variable], [tf.train.load_variable(self._weights, variable.op.name)])
            else:
                session.run(variable.initializer)
