"""From a checkpoint to a policy, and to a checked version folder."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any, Dict, Sequence

import numpy as np

import rl_estimator
from rl_estimator.acting.policy import Policy, Predictor
from rl_estimator.compat import Tensors, session_config, tf
from rl_estimator.errors import UserError
from rl_estimator.estimator.blueprint import Blueprint
from rl_estimator.estimator.graph_actor import input_placeholders
from rl_estimator.estimator.inputs import state_size
from rl_estimator.exporting.description import DESCRIPTION, FORMAT_VERSION, versions
from rl_estimator.exporting.sessions import SessionPredictor, open_saved_model
from rl_estimator.storage.checkpoints import OBSERVATIONS, Checkpoint
from rl_estimator.storage.files import TEMPORARY, load_state, sync

FORMATS = ("saved_model", "onnx")
_TOLERANCE = 1e-4


def checkpoint_policy(blueprint: Blueprint, checkpoint: Checkpoint) -> Policy:
    predictor = _open_checkpoint(blueprint, checkpoint)
    return Policy(predictor, _describe(blueprint, checkpoint, "checkpoint", predictor))


def export(
    blueprint: Blueprint, checkpoint: Checkpoint, export_dir: Path, format: str, layers: Sequence[str]
) -> Path:
    export_dir.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(TEMPORARY, ".", export_dir))
    try:
        folder = _write_saved_model(blueprint, checkpoint, scratch, layers)
        exported = open_saved_model(folder, blueprint.config.train.threads)
        description = _describe(blueprint, checkpoint, format, exported)
        predictor: Predictor = exported
        if format == "onnx":
            from rl_estimator.exporting.onnx_conversion import convert_to_onnx
            from rl_estimator.exporting.onnx_runtime import open_onnx

            folder = scratch / "onnx"
            folder.mkdir()
            convert_to_onnx(exported, folder)
            predictor = open_onnx(folder)
        _check(predictor, description, _open_checkpoint(blueprint, checkpoint), checkpoint)
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))
        for path in (*folder.rglob("*"), folder):
            sync(path)
        return _publish(folder, export_dir)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _placeholders(blueprint: Blueprint) -> Tensors:
    return input_placeholders(blueprint.spec, state_size(blueprint.config, blueprint.spec))


def _open_checkpoint(blueprint: Blueprint, checkpoint: Checkpoint) -> SessionPredictor:
    with tf.Graph().as_default():
        inputs = _placeholders(blueprint)
        spec = blueprint.model_fn()(inputs, tf.estimator.ModeKeys.PREDICT)
        # One tensor can go by two names, and a callable fetches each only once.
        outputs = {name: tf.identity(tensor) for name, tensor in spec.predictions.items()}
        session = tf.Session(config=session_config(blueprint.config.train.threads))
        spec.scaffold.saver.restore(session, checkpoint.weights)
    return SessionPredictor(session, inputs, outputs)


def _write_saved_model(
    blueprint: Blueprint, checkpoint: Checkpoint, scratch: Path, layers: Sequence[str]
) -> Path:
    def receiver() -> Any:
        inputs = _placeholders(blueprint)
        return tf.estimator.export.ServingInputReceiver(inputs, inputs)

    estimator = blueprint.estimator(checkpoint.path, layers)
    return Path(
        estimator.export_saved_model(str(scratch), receiver, checkpoint_path=checkpoint.weights).decode()
    )


def _describe(
    blueprint: Blueprint, checkpoint: Checkpoint, format: str, predictor: SessionPredictor
) -> Dict[str, Any]:
    def signature(tensors: Tensors) -> Dict[str, Any]:
        return {
            name: {
                "dtype": tensor.dtype.name,
                "shape": [-1, *tensor.shape.as_list()[1:]],
                "tensor": tensor.name,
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


def _check(
    exported: Predictor, description: Dict[str, Any], original: Predictor, checkpoint: Checkpoint
) -> None:
    """Both see the last observations of training in order, carrying the checkpoint's state along."""
    observations = load_state(checkpoint.path / OBSERVATIONS)
    names, size = list(description["outputs"]), description["state_size"]
    state = {"state": np.zeros((1, size), np.float32)} if size else {}
    for row in range(len(next(iter(observations.values())))):
        inputs = {**{name: column[row : row + 1] for name, column in observations.items()}, **state}
        expected, found = original(inputs, names), exported(inputs, names)
        for name in names:
            if name == "action" and expected[name].dtype.kind == "i" and _is_a_tie(expected):
                continue
            bound = (
                _TOLERANCE * max(1, np.abs(expected[name]).max()) if expected[name].dtype.kind == "f" else 0
            )
            if found[name].shape != expected[name].shape or not np.allclose(
                found[name], expected[name], 0, bound
            ):
                raise UserError(
                    f"The export's {name} differs from the checkpoint's, so nothing was written. "
                    "Does the torso act at random, or call Python, outside training?"
                )
        state = {"state": expected["next_state"]} if size else {}


def _is_a_tie(outputs: Dict[str, np.ndarray]) -> bool:
    """Rounding may settle two all but equal scores either way."""
    scores = np.sort(outputs.get("q_values", outputs.get("probabilities", np.zeros((1, 0))))[0])
    return bool(np.isclose(scores[1:], scores[:-1], rtol=1e-6, atol=1e-7).any())


def _publish(folder: Path, export_dir: Path) -> Path:
    while True:
        final = export_dir / str(max(versions(export_dir), default=0) + 1)
        try:
            folder.rename(final)
        except OSError:
            if not final.exists():  # Otherwise another export took the number first.
                raise
        else:
            sync(export_dir)
            return final
