"""Batches for EVAL and PREDICT, from whole episodes or a user's arrays."""

from typing import Any, Callable, Dict, Iterator, Mapping, Optional

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError, suggest
from rl_estimator.memory.samplers import sweep, sweep_fields
from rl_estimator.memory.streams import Stream
from rl_estimator.memory.windows import Transitions, make_windows
from rl_estimator.model.history import History
from rl_estimator.model.network import core_state_size
from rl_estimator.specs import ACTION_MASK, EnvSpec, Input
from rl_estimator.specs.arrays import Arrays, row_count
from rl_estimator.storage.table import Field
from rl_estimator.system.compat import tf

_TRANSITION = ("observation", "action", "reward", "next_observation", "terminated")
_OPTIONAL = ("state", ACTION_MASK, "next_" + ACTION_MASK)
_STEPS_A_BATCH = 256


def batched(fields: Mapping[str, Field]) -> Dict[str, Field]:
    return {name: Field((None, *field.shape), field.dtype) for name, field in fields.items()}


def state_size(config: Config, spec: EnvSpec) -> int:
    return core_state_size(config) + History(config, spec).state_size


def example_features(config: Config, spec: EnvSpec) -> Dict[str, Any]:
    """How to parse the export's inputs from a tf.Example."""

    def dtype(field: Input) -> Any:
        return tf.string if field.labels else tf.float32 if "float" in field.dtype else tf.int64

    features = {field.name: tf.io.FixedLenFeature(field.shape, dtype(field)) for field in spec.inputs}
    size = state_size(config, spec)
    return {**features, **({"state": tf.io.FixedLenFeature([size], tf.float32)} if size else {})}


def evaluation_fields(config: Config, spec: EnvSpec) -> Dict[str, Field]:
    return batched(sweep_fields(make_windows(config, spec, core_state_size(config), 1, 1)))


def evaluation_batches(config: Config, spec: EnvSpec, rows: Arrays) -> Iterator[Arrays]:
    """Every step of these rows once, cut as training would cut them."""
    return sweep(_stored(config, spec, rows), 0, 0, _STEPS_A_BATCH)


def array_input_fn(
    config: Config, spec: EnvSpec, arrays: Mapping[str, Any], batch_size: int
) -> Callable[[str], Any]:
    """See Experiment.input_fn."""
    if batch_size < 1:
        raise UserError("batch_size must be at least 1.")
    for name in arrays:
        if name not in _TRANSITION + _OPTIONAL:
            raise UserError(f"{name} is not a part of experience.{suggest(name, _TRANSITION + _OPTIONAL)}")
        if name.endswith(ACTION_MASK) and spec.mask is None:
            raise UserError(f"This run was trained without masks, so it cannot use {name}. Leave it out.")
        if name == "state" and not state_size(config, spec) and np.size(arrays[name]):
            raise UserError("This run has no memory, so it cannot use state. Leave it out.")

    def input_fn(mode: str) -> Any:
        if mode == tf.estimator.ModeKeys.TRAIN:
            raise UserError("To train on your own experience, write an episode file and set replay.prefill.")
        predicts = mode == tf.estimator.ModeKeys.PREDICT
        missing = [name for name in (_TRANSITION[:1] if predicts else _TRANSITION) if name not in arrays]
        if missing:
            raise UserError(f"This mode needs {', '.join(missing)} among the arrays.")
        if config.history_steps and not config.has_memory and not (predicts and "state" in arrays):
            remedy = "Give state among the arrays" if predicts else "Use evaluate(data=) on whole episodes"
            raise UserError(
                f"This policy sees {config.history_steps} earlier steps (network.history), which these "
                f"arrays lack. {remedy}, or train with network.history=0."
            )
        inputs = spec.flatten(arrays["observation"], arrays.get(ACTION_MASK), batched=True)
        if not predicts:
            # Stored here: inside the Stream an error would only end the data.
            windows = _stored(config, spec, _one_step_episodes(config, spec, inputs, arrays))
            return Stream(
                lambda: sweep(windows, 0, 0, batch_size), evaluation_fields(config, spec)
            ).input_fn()
        inputs.update(_state(config, spec, arrays.get("state"), len(inputs[spec.inputs[0].name])))
        starts = range(0, row_count(inputs), batch_size)
        return Stream(
            lambda: ({name: x[start : start + batch_size] for name, x in inputs.items()} for start in starts),
            batched({name: Field(x.shape[1:], x.dtype) for name, x in inputs.items()}),
        ).input_fn()

    return input_fn


def _stored(config: Config, spec: EnvSpec, rows: Arrays) -> Transitions:
    windows = make_windows(config, spec, core_state_size(config), len(rows["age"]), 1)
    windows.store.write(0, rows)
    return windows


def _state(config: Config, spec: EnvSpec, given: Optional[Any], count: int) -> Arrays:
    size = state_size(config, spec)
    if not size:
        return {}
    state = np.zeros((count, size)) if given is None else given
    return {"state": Input("state", "box", (size,), "float32").convert(state, batched=True)}


def _one_step_episodes(config: Config, spec: EnvSpec, inputs: Arrays, arrays: Mapping[str, Any]) -> Arrays:
    if "state" in arrays:
        raise UserError(
            "EVAL starts each transition with an empty memory. For whole episodes, use evaluate(data=)."
        )
    try:
        after = spec.flatten(arrays["next_observation"], arrays.get("next_" + ACTION_MASK), batched=True)
    except UserError as error:
        raise UserError(f"Among next_observation and next_action_mask: {error}") from None
    after["action"] = spec.actions.from_env(arrays["action"])
    for name, dtype in (("reward", "float32"), ("terminated", "bool")):
        after[name] = Input(name, "box", (), dtype).convert(arrays[name], batched=True)
    count = row_count(
        {**inputs, **{f"next_{name}" if name in inputs else name: x for name, x in after.items()}}
    )
    after["age"] = np.ones(count, np.int32)
    after["state"] = np.zeros((count, core_state_size(config)), np.float32)
    pairs = {name: np.stack([inputs.get(name, np.zeros_like(x)), x], axis=1) for name, x in after.items()}
    return {name: x.reshape((2 * count, *x.shape[2:])) for name, x in pairs.items()}
