"""Finds a torso that looks up ids which the encoder has already scaled. It would learn nothing."""

import logging
from typing import Any, Iterable, Set

from rl_estimator.compat import Tensors
from rl_estimator.config.schema import Config
from rl_estimator.config.situation import normalized_inputs
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.inputs import dotted

# Ops that rearrange values, and leave them as they are.
_MOVES = {
    "Cast",
    "ConcatV2",
    "ExpandDims",
    "Identity",
    "Pack",
    "Reshape",
    "Slice",
    "Squeeze",
    "StridedSlice",
    "Transpose",
    "Unpack",
}

logger = logging.getLogger(__name__)


def require_whole_ids(ops: Iterable[Any], encoded: Tensors, config: Config, spec: EnvSpec) -> None:
    """`ops` are those of one call of the torso on `encoded`."""
    standardised = normalized_inputs(config, spec)
    for lookup in (op for op in ops if op.type == "ResourceGather"):
        names = _sources(lookup.inputs[1], {tensor.name: name for name, tensor in encoded.items()})
        parts = [field for field in spec.observations if field.name in names]
        if parts and all(f in standardised or f.kind == "categorical" or f.scale != 1 for f in parts):
            keys = ", ".join(f'"{dotted(field.path)}"' for field in parts)
            message = (
                f"The torso embeds {' and '.join(field.name for field in parts)}, whose values are scaled or "
                f"one-hot coded before it sees them. Pass the ids as they are with "
                f"--set='env.unscaled=[{keys}]'."
            )
            if config.defaults_version > 1:
                raise UserError(message)
            logger.warning(message)  # A run of release 0.1.0 must still open.


def _sources(tensor: Any, names: Any) -> Set[str]:
    if tensor.name in names:
        return {names[tensor.name]}
    moved = tensor.op.inputs if tensor.op.type in _MOVES else []
    return {name for source in moved for name in _sources(source, names)}
