"""From a checkpoint to a policy, and to a checked version folder."""

import contextlib
import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, Sequence

from rl_estimator.acting.policy import Policy
from rl_estimator.acting.words import Predictor, holds_text, with_words
from rl_estimator.compat import tf
from rl_estimator.estimator.model import model_fn
from rl_estimator.exporting.checking import require_agreement
from rl_estimator.exporting.description import (
    DESCRIPTION,
    ONNX_MODEL,
    SAVED_MODEL,
    read_description,
    versions,
)
from rl_estimator.exporting.numbering import publish
from rl_estimator.exporting.onnx_conversion import convert_to_onnx
from rl_estimator.exporting.onnx_runtime import open_onnx
from rl_estimator.exporting.saved_model import placeholders, write_saved_model
from rl_estimator.exporting.sessions import SessionPredictor, describe, open_saved_model
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.session_setup import session_config
from rl_estimator.storage.checkpoints import OBSERVATIONS, Checkpoint
from rl_estimator.storage.files import TEMPORARY, load_state, sync

FORMATS = ("saved_model", "onnx")

logger = logging.getLogger(__name__)


def checkpoint_policy(run: RunSpec, checkpoint: Checkpoint) -> Policy:
    predictor = _open_checkpoint(run, checkpoint)
    return Policy(predictor, _describe(run, checkpoint, "checkpoint", predictor))


def export(
    run: RunSpec, checkpoint: Checkpoint, export_dir: Path, format: str, layers: Sequence[str]
) -> Path:
    held = run._replace(spec=run.spec.without_words()) if format == "onnx" else run
    with _scratch_in(export_dir) as scratch:
        folder = write_saved_model(held, checkpoint, scratch, layers, widen=format == "saved_model")
        saved = open_saved_model(folder, run.config.train.threads)
        description = _describe(run, checkpoint, format, saved)
        exported: Predictor = saved
        if format == "onnx":
            folder = scratch / "onnx"
            folder.mkdir()
            convert_to_onnx(saved, folder)
            exported = open_onnx(folder)
        observations = load_state(checkpoint.path / OBSERVATIONS)
        exported = with_words(exported, run.spec, holds_text(description["inputs"]))
        original = with_words(_open_checkpoint(run, checkpoint), run.spec, takes_text=True)
        require_agreement(exported, original, description, observations)
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))
        read_description(folder)  # What is past the reader's limits is not published.
        for path in (*folder.rglob("*"), folder):
            sync(path)
        published = publish(folder, export_dir)
    _warn_of_mixed_formats(export_dir, format)
    return published


@contextlib.contextmanager
def _scratch_in(export_dir: Path) -> Iterator[Path]:
    """A hidden folder on the same disk. Folders that were made for it and stayed empty go with it."""
    made = [folder for folder in (export_dir, *export_dir.parents) if not folder.exists()]
    export_dir.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(TEMPORARY, ".", export_dir))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()


def _open_checkpoint(run: RunSpec, checkpoint: Checkpoint) -> SessionPredictor:
    with tf.Graph().as_default():
        inputs = placeholders(run)
        spec = model_fn(run, inputs, tf.estimator.ModeKeys.PREDICT)
        # One tensor can go by two names, and a callable fetches each only once.
        outputs = {name: tf.identity(tensor) for name, tensor in spec.predictions.items()}
        session = tf.Session(config=session_config(run.config.train.threads))
        spec.scaffold.saver.restore(session, checkpoint.weights)
    return SessionPredictor(session, inputs, outputs)


def _describe(
    run: RunSpec, checkpoint: Checkpoint, format: str, predictor: SessionPredictor
) -> Dict[str, Any]:
    facts = {"spaces": run.spec.to_json(), "config": run.config.model_dump()}
    return describe(format, predictor, facts, checkpoint.env_steps, checkpoint.manifest()["evaluation"])


def _warn_of_mixed_formats(export_dir: Path, format: str) -> None:
    other = SAVED_MODEL if format == "onnx" else ONNX_MODEL
    if any((export_dir / str(number) / other).exists() for number in versions(export_dir)):
        logger.warning(
            "%s now holds both SavedModel and ONNX versions. TensorFlow Serving fails on an ONNX version. "
            "If it is to read this folder, move the ONNX versions to a folder of their own.",
            export_dir,
        )
