"""Trains through a stock Estimator, and adds signals, the export of each best, and a verdict."""

import logging
import textwrap
from typing import Any, ContextManager, Dict, Optional, Sequence

from rl_estimator.compat import cause_of, tf
from rl_estimator.config.schema import Config
from rl_estimator.config.stopping import CALLBACK, TIME, explain_stop
from rl_estimator.estimator.parts import EstimatorParts
from rl_estimator.estimator.run_config import make_estimator
from rl_estimator.estimator.training_call import Supervisor
from rl_estimator.hooks.stopping import Callback
from rl_estimator.interrupts import Interrupts
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.reporting.verdict import judge
from rl_estimator.runs.publishing import BestPublisher
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.metrics_file import MetricsReader

logger = logging.getLogger(__name__)


class Supervision(Supervisor):
    def __init__(
        self, interrupts: Interrupts, publisher: BestPublisher, callback: Optional[Callback]
    ) -> None:
        super().__init__(interrupts.pending)
        self.callbacks = [] if callback is None else [callback]
        self._interrupts = interrupts
        self._publisher = publisher

    def at_once(self) -> ContextManager[None]:
        return self._interrupts.at_once()

    def on_best(self, best: Dict[str, Any]) -> None:
        self._publisher.offer(best)

    def on_rescored(self, best: Dict[str, Any]) -> None:
        self._publisher.rescored(best)

    def kept_on_resume(self, config: Config) -> int:
        return config.checkpoint.keep

    def check(self, config: Config) -> None:
        pass


class SupervisedParts(EstimatorParts):
    _stopped_by: Optional[str] = None

    @property
    def run(self) -> RunSpec:
        return self._call.run

    def plan_again(self) -> None:
        """Another process may have trained here since."""
        self._call.run = self._planner.plan()

    def train(self, supervision: Supervision, hooks: Sequence[Any]) -> Dict[str, Any]:
        """Returns where the run stands. The caller holds the folder's lock."""
        self._call.supervisor = supervision
        if not self._attempt(hooks):
            self._call.run = self.run._replace(may_compile=False)
            self._attempt(hooks)
        counters, folder = self._call.saved.counters, self._call.folder.path
        manifest = Checkpoints(folder).newest_manifest()
        stopped_by, train = self._stopped_by, self.config.train
        records = list(MetricsReader(folder).stream())
        verdict = judge(records, self.config.flat(), self.run.time_limit, bool(stopped_by))
        if stopped_by:
            level = logging.WARNING if stopped_by == TIME else logging.INFO
            logger.log(level, "%s", explain_stop(stopped_by, train, counters.env_steps))
        is_judged = counters.env_steps >= train.env_steps or stopped_by not in (None, CALLBACK)
        return {
            **counters.position(),
            "episodes": counters.episodes,
            "best": manifest and manifest["best"],
            "random_return": verdict.random_return,
            "learned": verdict.learned if is_judged else None,
            "warnings": verdict.warnings if is_judged else [],
            "stopped_by": stopped_by,
            **({"log_rows": self.run.log.file_rows} if self.run.log else {}),
        }

    def _attempt(self, hooks: Sequence[Any]) -> bool:
        """False if XLA could not compile the first round."""
        self._call = call = self._call.next()
        self._stopped_by = call.saved.early_end()
        try:
            if self._stopped_by:
                return True
            if call.saved.is_finished():
                reached = f"{call.saved.counters.env_steps:,}"
                key = "data.updates" if self.run.log else "--env_steps"
                logger.info("The run is already at step %s. A higher %s trains on.", reached, key)
                return True
            estimator = make_estimator(self.model_fn, self.config, call.folder.path, self.config.train.device)
            estimator.train(self.train_input_fn, hooks=list(hooks))
            self._stopped_by = call.stop and call.stop.reason
        except tf.errors.OpError as error:
            if not (call.rounds and call.rounds.was_compiling):
                raise
            cause = textwrap.shorten(cause_of(error), 200, placeholder=" ...")
            logger.warning("XLA cannot compile this network, so it trains without. (%s)", cause)
            return False
        finally:
            self.memory.hold(None)
            call.discard()
        return True
