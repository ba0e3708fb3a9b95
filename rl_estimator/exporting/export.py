"""From a checkpoint to a policy, and to a checked version folder."""

import contextlib
import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, Sequence

import rl_estimator
from rl_estimator.acting.policy import Policy, Predictor
from rl_estimator.compat import Tensors, session_config, tf
from rl_estimator.estimator.blueprint import Blueprint
from rl_estimator.estimator.inputs import state_size
from rl_estimator.exporting.checking import require_agreement
from rl_estimator.exporting.description import (
    DESCRIPTION,
    FORMAT_VERSION,
    ONNX_MODEL,
    SAVED_MODEL,
    read_description,
    versions,
)
from rl_estimator.exporting.numbering import publish
from rl_estimator.exporting.onnx_conversion import convert_to_onnx
from rl_estimator.exporting.onnx_runtime import open_onnx
from rl_estimator.exporting.saved_model import placeholders, write_saved_model
from rl_estimator.exporting.sessions import SessionPredictor, open_saved_model
from rl_estimator.storage.checkpoints import OBSERVATIONS, Checkpoint
from rl_estimator.storage.files import TEMPORARY, load_state, sync

FORMATS = ("saved_model", "onnx")

logger = logging.getLogger(__name__)


def checkpoint_policy(blueprint: Blueprint, checkpoint: Checkpoint) -> Policy:
    predictor = _open_checkpoint(blueprint, checkpoint)
    return Policy(predictor, _describe(blueprint, checkpoint, "checkpoint", predictor))


def export(
    blueprint: Blueprint, checkpoint: Checkpoint, export_dir: Path, format: str, layers: Sequence[str]
) -> Path:
    with _scratch_in(export_dir) as scratch:
        folder = write_saved_model(blueprint, checkpoint, scratch, layers, widen=format == "saved_model")
        saved = open_saved_model(folder, blueprint.config.train.threads)
        description = _describe(blueprint, checkpoint, format, saved)
        exported: Predictor = saved
        if format == "onnx":
            folder = scratch / "onnx"
            folder.mkdir()
            convert_to_onnx(saved, folder)
            exported = open_onnx(folder)
        observations = load_state(checkpoint.path / OBSERVATIONS)
        require_agreement(exported, _open_checkpoint(blueprint, checkpoint), description, observations)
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


def _open_checkpoint(blueprint: Blueprint, checkpoint: Checkpoint) -> SessionPredictor:
    with tf.Graph().as_default():
        inputs = placeholders(blueprint)
        spec = blueprint.model_fn()(inputs, tf.estimator.ModeKeys.PREDICT)
        # One tensor can go by two names, and a callable fetches each only once.
        outputs = {name: tf.identity(tensor) for name, tensor in spec.predictions.items()}
        session = tf.Session(config=session_config(blueprint.config.train.threads))
        spec.scaffold.saver.restore(session, checkpoint.weights)
    return SessionPredictor(session, inputs, outputs)


def _describe(
    blueprint: Blueprint, checkpoint: Checkpoint, format: str, predictor: SessionPredictor
) -> Dict[str, Any]:
    def signature(tensors: Tensors) -> Dict[str, Any]:
        return {
            name: {
                "dtype": tensor.dtype.name,
                "shape": [-1, *tensor.shape.as_list()[1:]],
                "tensor": name if format == "onnx" else tensor.name,
            }
            for name, tensor in sorted(tensors.items())
        }

    config = blueprint.config
    return {
        "format_version": FORMAT_VERSION,
        "format": format,
        "written_by": {"rl_estimator": rl_estimator.__version__, "tensorflow": tf.__version__},
        "env_steps": checkpoint.env_steps,
        "evaluation": checkpoint.manifest()["evaluation"],
        "state_size": state_size(config, blueprint.spec),
        "inputs": signature(predictor.inputs),
        "outputs": signature(predictor.outputs),
        "spaces": blueprint.spec.to_json(),
        "wrappers": config.env.wrappers,
        "config": config.model_dump(),
    }


def _warn_of_mixed_formats(export_dir: Path, format: str) -> None:
    other = SAVED_MODEL if format == "onnx" else ONNX_MODEL
    if any((export_dir / str(number) / other).exists() for number in versions(export_dir)):
        logger.warning(
            "%s now holds both SavedModel and ONNX versions. TensorFlow Serving fails on an ONNX version. "
            "If it is to read this folder, move the ONNX versions to a folder of their own.",
            export_dir,
        )
