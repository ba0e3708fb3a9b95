"""What TensorBoard shows of a run."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any, Callable, Dict, Optional

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.storage.files import writing_to
from rl_estimator.storage.metrics_file import MetricsReader, MetricsWriter
from rl_estimator.system.compat import tf

_EVENTS = "events.out.tfevents."
_OURS = ".rl_estimator"
_NOT_PLOTTED = ("format_version", "env_steps", "time")
_BUCKETS = 30


class _EventFile:
    def __init__(self, folder: Path, files: contextlib.ExitStack, from_step: int = 0) -> None:
        folder.mkdir(exist_ok=True)
        self._writer = tf.io.TFRecordWriter(str(folder / f"{_EVENTS}{time.time():.6f}{_OURS}"))
        files.callback(self._close)
        self.flush = self._writer.flush
        self.write(file_version="brain.Event:2")
        # A TensorBoard that is already running drops the points that it has from here on.
        self.write(step=from_step, session_log=tf.SessionLog(status=tf.SessionLog.START))

    def write(self, **fields: Any) -> None:
        self._writer.write(tf.Event(**{"wall_time": time.time(), **fields}).SerializeToString())

    def _close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # All was flushed, or that failure was raised already.
            self._writer.close()


class TensorBoardHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Scalars against environment steps; and in `eval/`, where stock hooks look, scores against updates.

    It writes them anew from the log, so nothing is doubled on resume.
    """

    def __init__(
        self,
        config: Config,
        log: MetricsWriter,
        has_stock_evaluator: Callable[[], bool],
        files: contextlib.ExitStack,
    ) -> None:
        self._config = config
        self._log, self._run = log, log.folder
        self._has_stock_evaluator = has_stock_evaluator
        self._files = files
        self._scores: Optional[_EventFile] = None
        self._histograms: Optional[_EventFile] = None

    def after_create_session(self, session: Any, coord: Any) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._session, run = session, self._run
        values = {
            key: value if isinstance(value, (str, int, float)) else json.dumps(value)
            for key, value in self._config.flat().items()
        }
        with writing_to(run, also=(tf.errors.OpError,)):
            for folder in (run, run / "metrics", run / "eval"):
                for path in folder.glob(f"{_EVENTS}*{_OURS}"):
                    path.unlink()
            # TensorBoard follows one file in a folder, and stock hooks count steps in their own way.
            is_taken = any(run.glob(f"{_EVENTS}*"))
            self._main = _EventFile(run / "metrics" if is_taken else run, self._files)
            self._main.write(graph_def=session.graph.as_graph_def().SerializeToString())
            self._main.write(summary=tf.Summary.FromString(hparams_pb(values).SerializeToString()))
            for record in MetricsReader(run).stream():
                self._show(record)
            self._main.flush()
        self._log.followers.insert(0, self._follow)

    def _follow(self, record: Dict[str, Any]) -> None:
        with writing_to(self._run, also=(tf.errors.OpError,)):
            self._show(record)
            self._main.flush()
            if self._config.train.histograms and record["kind"] == "train":
                self._show_histograms(record["env_steps"])

    def _show(self, record: Dict[str, Any]) -> None:
        when = record.get("time", 0)
        self._main.write(
            wall_time=when, step=record["env_steps"], summary=_scalars(record, f"{record['kind']}/")
        )
        # `train_and_evaluate` writes to `eval/` itself, and reads its best score back from there.
        is_score = record["kind"] == "eval" and isinstance(record.get("updates"), int)
        if is_score and not self._has_stock_evaluator():
            self._scores = self._scores or _EventFile(self._run / "eval", self._files)
            self._scores.write(wall_time=when, step=record["updates"], summary=_scalars(record, ""))
            self._scores.flush()

    def _show_histograms(self, env_steps: int) -> None:
        """In a folder of their own, since they cannot be written anew from metrics.jsonl."""
        self._histograms = self._histograms or _EventFile(self._run / "histograms", self._files, env_steps)
        variables = self._session.graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)
        variables = {v.op.name: v for v in variables if not v.op.name.startswith(("target", "statistics/"))}
        arrays = self._session.run(variables)
        values = [tf.Summary.Value(tag=name, histo=_histogram(x)) for name, x in arrays.items()]
        self._histograms.write(step=env_steps, summary=tf.Summary(value=values))
        self._histograms.flush()


def _scalars(record: Dict[str, Any], prefix: str) -> Any:
    return tf.Summary(
        value=[
            tf.Summary.Value(tag=prefix + name, simple_value=value)
            for name, value in record.items()
            if isinstance(value, (int, float)) and name not in _NOT_PLOTTED
        ]
    )


def _histogram(array: np.ndarray) -> Any:
    values = np.ravel(array).astype(np.float64)
    values = values[np.isfinite(values)]
    counts, edges = np.histogram(values, _BUCKETS)
    return tf.HistogramProto(
        min=edges[0],
        max=edges[-1],
        num=len(values),
        sum=values.sum(),
        sum_squares=values @ values,
        bucket_limit=edges[1:].tolist(),
        bucket=counts.tolist(),
    )
