"""`train.overlap`: the next round is collected while this one is learned.

Every step acts on the weights as they were before the latest round, whether it is taken during that round or
after it. So results depend neither on timing nor on where collecting pauses.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, List, Optional, Tuple

import numpy as np

from rl_estimator.acting.collector import Collected, Request
from rl_estimator.hooks.base import State
from rl_estimator.hooks.collect import CollectHook, failing_loudly
from rl_estimator.inference.graph_actor import CollectingActor, Snapshot
from rl_estimator.private_api import wrap_steps


class OverlappingCollectHook(CollectHook):
    """It is the round that moves to another thread, since a simulator may be tied to the one that made it."""

    def __init__(
        self,
        sampled: threading.Event,
        session_config: Any,
        resources: contextlib.ExitStack,
        saved_weights: Optional[List[np.ndarray]],
        *of_collect_hook: Any,
    ) -> None:
        """The input sets `sampled` as it hands a round's batches over."""
        super().__init__(*of_collect_hook)
        self._sampled = sampled
        self._session_config = session_config
        self._resources = resources
        self._saved_weights = saved_weights
        self._ahead: Optional[Tuple[Request, Collected]] = None

    def state(self) -> State:
        return {**super().state(), "snapshot": self._snapshot.weights}

    def after_run(self, run_context: Any, run_values: Any) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead:  # Only now, so that the round's priorities reach the rows that it drew.
            self._record(*ahead)
        super().after_run(run_context, run_values)

    def _start_acting(self, session: Any) -> CollectingActor:
        self._snapshot = Snapshot(session, self._session_config, self._saved_weights)
        self._resources.callback(self._snapshot.close)
        self._learner = self._resources.enter_context(ThreadPoolExecutor(1, "learner"))
        wrap_steps(session, self._collect_during)
        return self._snapshot.actor

    def _collect_during(self, step: Callable[[], Any]) -> Any:
        if not self._counters.round_is_next:
            return step()
        self._snapshot.take()
        round_at = self._next_round_at + self._config.train.collect_steps
        request = self._request(round_at)
        if request.until <= request.env_steps or request.finish_episodes:
            return step()

        def learn() -> Any:
            try:
                return step()
            finally:
                self._sampled.set()  # It may have failed before it sampled.

        self._sampled.clear()
        learned = self._learner.submit(learn)
        try:
            self._sampled.wait()  # From then on the round needs no Python, so we may hold its lock.
            with failing_loudly():
                self._ahead = request, self._collector.collect(self._actor, request)
        finally:
            learned.exception()  # Waits.
        return learned.result()
