"""A declared memory's part in one call of train, evaluate or predict.

Hooks run in an order that is not ours to choose, so nothing here relies on it. The memory is restored by the
Saver's own restore op, before any hook, and saved by its save op. The write-back runs inside the step.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, Mapping, Optional, Set

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.memory.base import INDEX
from rl_estimator.memory.streams import Stream, WriteBackHook
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.table import Field, delete_parts, parts_in
from rl_estimator.system.compat import Tensor, Tensors, tf
from rl_estimator.system.private_api import saveable_object

_HOOKS = ("rl_estimator", "memory_hooks")  # A collection whose key is not text stays out of saved graphs.


logger = logging.getLogger(__name__)


class History:
    """`current` is what the memory's own methods see. It starts as the newest checkpoint's."""

    def __init__(self, model_dir: Path, name: str, make_empty: Callable[[], Any], lock: Any) -> None:
        self.model_dir = model_dir
        self.key = f"memory/{name}"  # The record's name in a checkpoint, and the folder of its parts.
        self.lock = lock
        self._folder = model_dir / self.key
        self._make_empty = make_empty
        newest = self.newest_checkpoint()
        record = self._record_in(newest) if newest else None
        if newest and record is None:
            raise UserError(
                f"{newest} was saved without a memory called {name!r}. Give the name that it had, or use a "
                "new model_dir and take the weights over with the Estimator's warm_start_from."
            )
        self.current = self._load(record)

    def newest_checkpoint(self) -> Optional[str]:
        return tf.train.latest_checkpoint(str(self.model_dir))

    def open(self, record: Optional[bytes], writes: bool) -> Any:
        """The contents for a session that restored `record`, or None. A mere reader changes nothing."""
        with self.lock:
            if record == self.current.record and not self.current.trained:
                return self.current  # With whatever the caller has added since.
            contents = self._load(record)
            if writes:
                if self.current.trained or self.current.edited:
                    logger.warning(
                        "%s follows the weights to %s. Its unsaved changes are dropped.",
                        self.key,
                        "their checkpoint" if record else "a fresh start",
                    )
                self.current = contents
            return contents

    def save(self, contents: Any) -> bytes:
        """Puts the parts on disk, and returns the record for the checkpoint that is about to be written."""
        with self.lock:
            record = contents.to_record(self._folder)
        self._prune(record)
        return record

    def _load(self, record: Optional[bytes]) -> Any:
        contents = self._make_empty()
        if record is not None:
            contents.from_record(self._folder, record)
        return contents

    def _record_in(self, checkpoint: str) -> Optional[bytes]:
        reader = tf.train.load_checkpoint(checkpoint)
        return reader.get_tensor(self.key) if reader.has_tensor(self.key) else None

    def _prune(self, newest: bytes) -> None:
        """Goes by the files, since a Saver also keeps checkpoints that it no longer lists."""
        needed: Set[str] = set(parts_in(json.loads(newest)))
        for index in self.model_dir.rglob("*.index"):
            try:
                needed.update(parts_in(json.loads(self._record_in(str(index.with_suffix(""))) or "{}")))
            except tf.errors.OpError:  # Most likely what a kill left half written, which needs nothing.
                state = tf.train.get_checkpoint_state(str(self.model_dir))
                if state and index.stem in {Path(path).name for path in state.all_model_checkpoint_paths}:
                    return  # But this one was committed, and may be readable next time.
        delete_parts(self._folder, needed)


def hook_in_graph(history: History) -> Optional["RecordHook"]:
    return next((hook for hook in tf.get_collection(_HOOKS) if hook.history is history), None)


class RecordHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Made by the `input_fn`, so that a Saver built in the `model_fn` finds the memory."""

    def __init__(self, history: History, trains: bool, writes: bool, config: Any) -> None:
        if any(hook.history.key == history.key for hook in tf.get_collection(_HOOKS)):
            raise UserError(
                f"Two inputs of this model are both called {history.key}. Use each memory's input_fn once, "
                "and give each memory its own name=."
            )
        self.history = history
        self.trains = trains
        self.writes = writes
        self._config = config
        self._contents: Any = None
        self._error: Optional[Exception] = None
        self._write_back: Optional[WriteBackHook] = None
        self._attached = self._begun = False
        tf.add_to_collection(_HOOKS, self)
        self._record = _Record(history.key, self._save, self._restore)
        tf.add_to_collection(tf.GraphKeys.SAVEABLE_OBJECTS, self._record)
        if trains and not history.newest_checkpoint():
            self._open(None)  # Now, since other hooks may fill the memory before this one is called.

    @property
    def contents(self) -> Any:
        self._raise_error()
        if self._contents is None:  # Nothing was restored.
            self._open(None)
        if (self.trains or self.writes) and self._contents is not self.history.current:
            raise UserError(
                f"Another call moved {self.history.key} to a different checkpoint while this one was "
                "writing to it. Leave out write=True in calls that are made during training."
            )
        return self._contents

    def features(self, generate: Callable[[], Iterable[Arrays]], fields: Mapping[str, Field]) -> Tensors:
        self._stream = Stream(generate, fields)
        # Without the hook, the generator's exceptions would pass for the end of the data.
        with tf.control_dependencies([tf.py_func(self._require_hook, [], [])]):
            features = self._stream.input_fn()
        self._index = features[INDEX]
        return features

    def attach(self, spec: Any, values: Dict[str, Tensor]) -> Any:
        if self._attached:
            raise UserError(f"{self.history.key} is attached already. Pass all the tensors in one call.")
        self._attached = True

        def write(index: np.ndarray, rows: Mapping[str, Any]) -> None:
            with self.history.lock:
                self.contents.write(index, rows)

        if self.writes and values:
            self._write_back = WriteBackHook(write, self._index, values)
        hooks = [self, self._stream, *([self._write_back] if self._write_back else [])]
        if self.trains:
            return spec._replace(training_hooks=self._training_hooks(spec, hooks))
        if self.writes and not values:
            raise UserError("write=True, but in this mode the model_fn gives attach no tensors to write.")
        return spec._replace(
            evaluation_hooks=(*spec.evaluation_hooks, *hooks),
            prediction_hooks=(*spec.prediction_hooks, *hooks),
        )

    def begin(self) -> None:
        self._begun = True

    def after_create_session(self, session: Any, coord: Any) -> None:
        if not self._record.is_in_a_saver:
            raise UserError(f"The model's Saver leaves out {self.history.key}. Build it without a var_list.")
        self._raise_error()

    def _training_hooks(self, spec: Any, own: List[Any]) -> List[Any]:
        """A saver hook among them replaces the stock one, which saves before other hooks see the step."""
        hooks = [hook for hook in spec.training_hooks if not isinstance(hook, _LastSaverHook)] + own
        config = self._config
        saves = config.save_checkpoints_secs or config.save_checkpoints_steps
        theirs = [*hooks, *spec.training_chief_hooks]
        if saves and not any(isinstance(hook, tf.train.CheckpointSaverHook) for hook in theirs):
            hooks.append(_LastSaverHook(config, spec.scaffold))
        return hooks

    def _open(self, record: Optional[bytes]) -> None:
        self._contents = self.history.open(record, self.trains or self.writes)

    def _save(self) -> bytes:
        return self.history.save(self.contents)

    def _restore(self, record: bytes) -> None:
        try:
            self._open(record)
        except Exception as error:  # TensorFlow would turn it into text.
            self._error = error

    def _raise_error(self) -> None:
        """An error inside the graph blocks reading and saving, until it has been raised."""
        error = self._error or (self._write_back and self._write_back.error)
        if error:
            raise error

    def _require_hook(self) -> None:
        if not self._begun:
            raise UserError(f"{self.history.key} is not attached. Return memory.attach(spec) in every mode.")


class _Record(saveable_object.SaveableObject):
    """One string in the checkpoint, which Python gives and takes."""

    def __init__(self, key: str, save: Callable[[], bytes], restore: Callable[[bytes], None]) -> None:
        record = tf.py_func(save, [], tf.string)
        record.set_shape(())
        super().__init__(record, [saveable_object.SaveSpec(record, "", key)], key)
        self._restore = restore
        self.is_in_a_saver = False

    def restore(self, restored_tensors: List[Tensor], restored_shapes: Any) -> Any:
        self.is_in_a_saver = True
        return tf.py_func(self._restore, restored_tensors, [])


class _LastSaverHook(tf.train.CheckpointSaverHook):  # type: ignore[name-defined]
    """Saves on the RunConfig's schedule, with the model's own Saver, and serves `saving_listeners`."""

    def __init__(self, config: Any, scaffold: Any) -> None:
        super().__init__(
            config.model_dir,
            save_secs=config.save_checkpoints_secs,
            save_steps=config.save_checkpoints_steps,
            saver=_SaveOnce(scaffold),
        )


class _SaveOnce:
    """The stock hook begins by rewriting the newest checkpoint in place, where a kill would destroy it."""

    def __init__(self, scaffold: Any) -> None:
        self._scaffold = scaffold  # It has no Saver until the graph is finalised.

    @property
    def saver_def(self) -> Any:
        return self._scaffold.saver.saver_def

    def save(self, session: Any, path: str, global_step: int, **options: Any) -> None:
        newest = tf.train.latest_checkpoint(os.path.dirname(path)) or ""
        if os.path.basename(newest) != f"{os.path.basename(path)}-{global_step}":
            self._scaffold.saver.save(session, path, global_step=global_step, **options)
