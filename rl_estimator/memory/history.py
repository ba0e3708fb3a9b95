"""Which contents of an experience memory go with which checkpoint of its Estimator."""

import json
import logging
from pathlib import Path
from typing import Any, Callable, Optional, Set

from rl_estimator.compat import tf
from rl_estimator.errors import UserError
from rl_estimator.storage.table import delete_parts, parts_in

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
