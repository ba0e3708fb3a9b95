"""A copy of the acting weights in a session of its own, which holds still while the live ones learn."""

from typing import Any, List, Optional

import numpy as np

from rl_estimator.compat import tf
from rl_estimator.inference.graph_actor import CollectingActor
from rl_estimator.private_api import fast_callable


class Snapshot:
    def __init__(self, live: Any, session_config: Any, weights: Optional[List[np.ndarray]]) -> None:
        """It starts with `weights`, or else with those of the `live` session."""
        self._session = tf.Session(graph=live.graph, config=session_config)
        self.actor = CollectingActor(self._session)
        variables = self.actor.variables()
        setters = [variable.initializer for variable in variables]
        self._read = fast_callable(live, [], [live.graph.as_graph_element(each) for each in variables])
        self._write = fast_callable(self._session, [setter.inputs[1] for setter in setters], setters)
        self._hold(weights or self._read([]))

    def take(self) -> None:
        self._hold(self._read([]))

    def close(self) -> None:
        self._session.close()

    def _hold(self, weights: List[np.ndarray]) -> None:
        self.weights = [np.asarray(weight) for weight in weights]
        self._write(self.weights)
        self.actor.forget_weights()
