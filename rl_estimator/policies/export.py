"""From a checkpoint to a policy, and to a version folder that is checked against it and then numbered."""

import contextlib
import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence

import numpy as np

from rl_estimator.config.redaction import for_export
from rl_estimator.errors import UserError
from rl_estimator.model.sessions import session_config
from rl_estimator.native.compiler import find_compiler
from rl_estimator.native.piece import CannotCompile
from rl_estimator.policies import c_source
from rl_estimator.policies.description import (
    C_SOURCE,
    DESCRIPTION,
    MAX_VERSION,
    ONNX_MODEL,
    SAVED_MODEL,
    USED_NUMBERS,
    read_description,
    versions,
)
from rl_estimator.policies.opening import open_onnx
from rl_estimator.policies.policy import Policy, Predictor, holds_text, with_labels
from rl_estimator.policies.predictors import SessionPredictor, describe, open_saved_model
from rl_estimator.policies.writers import convert_to_onnx, placeholders, write_saved_model
from rl_estimator.run_spec import RunSpec
from rl_estimator.specs import ACTION_MASK, Actions, EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.checkpoints import OBSERVATIONS, Checkpoint
from rl_estimator.storage.files import TEMPORARY, load_state, sync
from rl_estimator.system.compat import tf
from rl_estimator.trainer import model_fn

FORMATS = {"saved_model": SAVED_MODEL, "onnx": ONNX_MODEL, "c": C_SOURCE}  # Each with its main file.
_TOLERANCE = 1e-4  # Relative to the largest value of an output, where that is above 1.

logger = logging.getLogger(__name__)


def checkpoint_policy(run: RunSpec, checkpoint: Checkpoint) -> Policy:
    predictor = _open_checkpoint(run, checkpoint)
    return Policy(predictor, _describe(run, checkpoint, "checkpoint", predictor))


def export(
    run: RunSpec, checkpoint: Checkpoint, export_dir: Path, format: str, layers: Sequence[str]
) -> Path:
    held = run._replace(spec=run.spec.without_labels()) if format != "saved_model" else run
    with _scratch_in(export_dir) as scratch:
        folder = write_saved_model(held, checkpoint, scratch, layers, widen=format == "saved_model")
        saved = open_saved_model(folder, run.config.train.threads)
        description = _describe(run, checkpoint, format, saved)
        exported: Optional[Predictor] = saved
        if format != "saved_model":
            folder = scratch / format
            folder.mkdir()
        if format == "onnx":
            convert_to_onnx(saved, folder)
            exported = open_onnx(folder)
        elif format == "c":
            description.update(c_source.write_c(saved, run.spec, folder))
            exported = _built_c(folder, description, saved)
        if exported:
            observations = load_state(checkpoint.path / OBSERVATIONS)
            exported = with_labels(exported, run.spec, holds_text(description["inputs"]))
            original = with_labels(_open_checkpoint(run, checkpoint), run.spec, takes_text=True)
            _require_agreement(exported, original, description, observations)
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))
        read_description(folder)  # What is past the reader's limits is not published.
        for path in (*folder.rglob("*"), folder):
            sync(path)
        published = publish(folder, export_dir)
    _warn_of_mixed_formats(export_dir, format)
    return published


def _built_c(folder: Path, description: Dict[str, Any], saved: SessionPredictor) -> Optional[Predictor]:
    try:
        find_compiler()
    except CannotCompile as error:
        logger.warning("The C source is not compared with the checkpoint, since %s.", error)
        return None
    try:
        predict = c_source.built(folder, description)
    except CannotCompile as error:
        raise UserError(f"The C source cannot be checked, so nothing was written: {error}.") from None
    types = {name: tensor.dtype.as_numpy_dtype for name, tensor in saved.outputs.items()}
    return lambda inputs, names: {name: x.astype(types[name]) for name, x in predict(inputs, names).items()}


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
    facts = {"spaces": run.spec.to_json(), "config": for_export(run.config)}
    return describe(format, predictor, facts, checkpoint.env_steps, checkpoint.manifest()["evaluation"])


def _warn_of_mixed_formats(export_dir: Path, format: str) -> None:
    others = [file for name, file in FORMATS.items() if name != format]
    if any((export_dir / str(number) / file).exists() for number in versions(export_dir) for file in others):
        logger.warning(
            "%s now holds versions of several formats. TensorFlow Serving fails on all but a SavedModel, and "
            "`serve` on C. If a server is to read this folder, move the others to a folder of their own.",
            export_dir,
        )


def _require_agreement(
    exported: Predictor, original: Predictor, description: Dict[str, Any], observations: Arrays
) -> None:
    """The checkpoint sees `observations` in order, carrying its state. The export gets the same inputs."""
    names, size = list(description["outputs"]), description["state_size"]
    actions = EnvSpec.from_json(description["spaces"]).actions
    state = {"state": np.zeros((1, size), np.float32)} if size else {}
    questions, answers = [], []
    for row in range(len(next(iter(observations.values())))):
        if ACTION_MASK in observations and not actions.allows_any(observations[ACTION_MASK][row]):
            continue  # An episode's last observation, on which nothing acts.
        questions.append({**{name: column[row : row + 1] for name, column in observations.items()}, **state})
        answers.append(original(questions[-1], names))
        state = {"state": answers[-1]["next_state"]} if size else {}
    if not questions:
        raise UserError("This checkpoint holds no observation to check an export on. Train for longer.")
    # The batch also exposes a torso that mixes rows, or draws the same random numbers in each new session.
    for inputs, expected in [*zip(questions, answers), (_joined(questions), _joined(answers))]:
        found = exported(inputs, names)
        for name in names:
            if not _agrees(name, found, expected, actions):
                raise UserError(
                    f"The export's {name} differs from the checkpoint's, so nothing was written. "
                    "Outside training, does the torso draw random numbers or mix the rows of a batch?"
                )


def _joined(rows: List[Arrays]) -> Arrays:
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _agrees(name: str, found: Arrays, expected: Arrays, actions: Actions) -> bool:
    if (found[name].shape, found[name].dtype) != (expected[name].shape, expected[name].dtype):
        return False
    space = next((part.space for part in actions.parts if part.name == name), None)
    if space is None:
        return _close(found[name], expected[name], _TOLERANCE * max(1, np.abs(expected[name]).max()))
    if not space.sizes:
        reach = max(1, np.abs(space.low + space.high).max())
        return _close(found[name], expected[name], max(_TOLERANCE * reach, found[name].dtype.kind != "f"))
    scores = expected.get("q_values", expected.get("probabilities"))
    if scores is None or (found[name] == expected[name]).all():
        return bool((found[name] == expected[name]).all())
    # Rounding may settle two all but equal scores either way.
    places = (_places(outputs, actions, scores.shape[1]) for outputs in (found, expected))
    chosen, best = (np.take_along_axis(scores, own, 1) for own in places)
    return _close(chosen, best, 1e-6 * max(1, np.abs(best).max()))


def _places(outputs: Arrays, actions: Actions, width: int) -> np.ndarray:
    taken = actions.from_env(actions.assemble([outputs[part.name] for part in actions.parts]))
    # The scores of items are by row, however few the combinations are.
    return actions.places(taken) if width == sum(actions.factors) else actions.choice_columns[taken]


def _close(found: np.ndarray, expected: np.ndarray, bound: float) -> bool:
    return bool((np.abs(found.astype(np.float64) - expected) <= bound).all())


def publish(folder: Path, export_dir: Path) -> Path:
    """Moves `folder` in, under a number that never comes to mean another policy.

    The number is recorded first, so a kill can skip one but not free one.
    """
    record = _claim_number(export_dir)
    final = export_dir / record.name
    try:
        sync(record.parent)
        folder.rename(final)
    except OSError:
        record.unlink()
        with contextlib.suppress(OSError):
            record.parent.rmdir()
        raise
    sync(export_dir)
    return final


def _claim_number(export_dir: Path) -> Path:
    used = export_dir / USED_NUMBERS
    while True:
        number = max([0, *versions(export_dir), *versions(used)]) + 1
        if number > MAX_VERSION:
            raise UserError(f"{export_dir} has had the highest version there is. Export to a new folder.")
        used.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):  # Another export took the number first.
            (used / str(number)).touch(exist_ok=False)
            return used / str(number)
