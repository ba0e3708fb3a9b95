"""Owns a network's variables, under names that are the same in every copy of it."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.system import randomness
from rl_estimator.system.compat import tf
from rl_estimator.system.ram import require_ram

Initializer = Callable[[np.random.Generator, Sequence[int]], Any]

_BYTES_A_WEIGHT = 28  # Itself, its target, its gradient, Adam's two slots, and copies made in passing.


def uniform(bound: float) -> Initializer:
    return lambda random, shape: random.uniform(-bound, bound, shape)


def constant(value: Any) -> Initializer:
    return lambda random, shape: np.broadcast_to(value, shape)


class Weight(NamedTuple):
    name: str  # Without the network's scope.
    variable: Any
    trainable: bool
    perturbable: bool  # By parameter noise.
    initial_value: Optional[Callable[[], np.ndarray]]  # Fed on a fresh start, to keep it out of the graph.


class Weights:
    def __init__(self, scope: str, seed: int, parent: Optional["Weights"] = None) -> None:
        self.scope = scope
        self.entries: List[Weight] = []
        self._seed = seed
        self._parent = parent
        self._count = 0

    @property
    def variables(self) -> List[Any]:
        return [entry.variable for entry in self.entries]

    @property
    def trainable(self) -> List[Any]:
        return [entry.variable for entry in self.entries if entry.trainable]

    def paired_with(self, source: "Weights") -> List[Tuple[Any, Weight]]:
        """Each variable of this copy, with the weight of its name in `source`."""
        by_name = {entry.name: entry for entry in source.entries}
        return [(entry.variable, by_name[entry.name]) for entry in self.entries]

    def within(self, name: str) -> "Weights":
        """A part of these weights. What is added to it is added here too."""
        return Weights(f"{self.scope}/{name}", self._seed, self)

    def new(self, name: str, shape: Sequence[int], initializer: Initializer, perturbable: bool = True) -> Any:
        name = f"{self.scope}/{name}"
        self._reserve(np.prod(shape, dtype=float))
        with tf.name_scope(None):
            variable = tf.Variable(tf.zeros(shape), name=name, use_resource=True)
        self.add(
            Weight(
                name.partition("/")[2],
                variable,
                True,
                perturbable,
                lambda: initializer(randomness.generator(self._seed, name), shape),
            )
        )
        return variable

    def add(self, weight: Weight) -> None:
        if self._parent is None and any(entry.name == weight.name for entry in self.entries):
            raise UserError(f"Two weights are called {weight.name}. Give each part of a head its own name.")
        self.entries.append(weight)
        if self._parent is not None:
            self._parent.add(weight)

    def _reserve(self, count: float) -> None:
        if self._parent is not None:
            return self._parent._reserve(count)
        self._count += int(count)
        if self._count > 1_000_000:
            what = f"A network of {self._count:,} weights or more"
            require_ram(self._count * _BYTES_A_WEIGHT, what, "Lower network.hidden or network.core_size.")


def assign_values(session: Any, variables: Sequence[Any], values: Sequence[Any]) -> None:
    """Sets variables through their initialisers, which works in a finalised graph."""
    feeds = {variable.initializer.inputs[1]: value for variable, value in zip(variables, values)}
    session.run([variable.initializer for variable in variables], feeds)


def assign_by_name(session: Any, values: Dict[str, np.ndarray]) -> None:
    """Values for which the session's graph has no variable are left out."""
    variables = [
        v for v in session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES) if v.op.name in values
    ]
    assign_values(session, variables, [values[variable.op.name] for variable in variables])
