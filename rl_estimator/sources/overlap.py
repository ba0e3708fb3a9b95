"""`train.overlap`: the next round is collected while this one is learned.

Every step acts on the weights as they were before the latest round, whether it is taken during that round or
after it. So results depend neither on timing nor on where collecting pauses.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, List, Optional, Tuple

import numpy as np

from rl_estimator.model.acting import NativeActor
from rl_estimator.model.ops.loops import round_runner
from rl_estimator.run_state import State
from rl_estimator.sources.collector import Collected, Request
from rl_estimator.sources.contract import failing_loudly
from rl_estimator.sources.environments import Environments
from rl_estimator.system.compat import tf
from rl_estimator.system.private_api import config_of, fast_callable, wrap_steps


class OverlappingEnvironments(Environments):
    """It is the round that moves to another thread, since a simulator may be tied to the one that made it."""

    def __init__(self, *of_environments: Any) -> None:
        super().__init__(*of_environments)
        self._weights: Optional[List[np.ndarray]] = (self._state.source or {}).get("snapshot")
        self._has_left_python = threading.Event()
        self._is_round_in_c = False
        self._opened = contextlib.ExitStack()
        self._ahead: Optional[Tuple[Request, Collected]] = None

    def on_sampled(self) -> None:
        if not self._is_round_in_c:
            self._has_left_python.set()

    def after_round(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead:  # Only now, so that the round's priorities reach the rows that it drew.
            self._record(*ahead)
        super().after_round()

    def state(self) -> State:
        return {**super().state(), "snapshot": self._weights}

    def close(self) -> None:
        with self._opened:
            super().close()

    def _acting_from(self, live: Any) -> NativeActor:
        """From a session of its own, whose weights hold still while the live ones learn."""
        session = tf.Session(graph=live.graph, config=config_of(live))
        self._opened.callback(session.close)
        actor = super()._acting_from(session)
        setters = [variable.initializer for variable in actor.variables()]
        self._read = fast_callable(live, [], [live.graph.as_graph_element(v) for v in actor.variables()])
        self._write = fast_callable(session, [setter.inputs[1] for setter in setters], setters)
        self._hold(self._weights or self._read([]))
        self._learner = self._opened.enter_context(ThreadPoolExecutor(1, "learner"))
        runner = round_runner(live.graph)
        if runner:  # It needs Python after sampling too, and collecting would not let go of Python's lock.
            self._is_round_in_c, runner.on_leaving_python = True, self._has_left_python.set
        wrap_steps(live, self._collect_during)
        return actor

    def _hold(self, weights: List[np.ndarray]) -> None:
        self._weights = [np.asarray(weight) for weight in weights]
        self._write(self._weights)

    def _collect_during(self, step: Callable[[], Any]) -> Any:
        if not self._counters.round_is_next:
            return step()
        self._hold(self._read([]))
        self._actor.forget_weights()
        request = self._request(self._next_round_at + self._run.config.train.collect_steps)
        if request.until <= request.env_steps or request.finish_episodes:
            return step()

        def learn() -> Any:
            try:
                return step()
            finally:
                self._has_left_python.set()  # It may have failed before that.

        self._has_left_python.clear()
        learned = self._learner.submit(learn)
        try:
            self._has_left_python.wait()
            with failing_loudly():
                self._ahead = request, self._collector.collect(self._actor, request)
        finally:
            learned.exception()  # Waits.
        return learned.result()
