"""The hook through which `Estimator.train()` drives a Trainer."""

from typing import Any

from rl_estimator.compat import tf
from rl_estimator.estimator import endpoints
from rl_estimator.training.trainer import Trainer


class TrainingHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """After each round it writes priorities back, then steps the environments until the next is due.

    It must come last, so that a checkpoint holds all that other hooks did in that step.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._round: Any = None
        self._rounds_begun = self._rounds_done = 0

    @property
    def was_compiling(self) -> bool:
        """True if training ended inside its first round, and that was to be compiled."""
        return self._rounds_begun == 1 and not self._rounds_done and bool(self._round["compiled"])

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._round is not None:
            # After some errors the Estimator silently starts again from old weights, beside today's replay.
            raise RuntimeError("TensorFlow lost its session. Run the same command again to resume.")
        self._round = endpoints.lookup(session.graph, "round")
        self._arguments = tf.train.SessionRunArgs(self._round["fetches"])
        self._trainer.attach(session)
        self._advance()

    def before_run(self, run_context: Any) -> Any:
        self._rounds_begun += 1
        return self._arguments

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._rounds_done += 1
        means, *priorities = run_values.results
        means = means.tolist()
        metrics = {name: means[index] for name, index in self._round["metrics"].items()}
        self._trainer.finish_round(metrics, priorities[0] if priorities else None)
        if not run_context.stop_requested and not self._advance():
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self._trainer.stream.raise_error()
        self._trainer.save()

    def _advance(self) -> bool:
        try:
            return self._trainer.advance()
        except (
            StopIteration,
            tf.errors.OpError,
        ) as error:  # The Estimator would take these as "done" or "retry".
            raise RuntimeError(f"Collecting failed with {type(error).__name__}.") from error
