"""Outputs in types that TensorFlow Serving's REST API can write. The values stay exactly as they are."""

from rl_estimator.compat import Tensor, tf

_WIDER = {"float16": tf.float32, "uint16": tf.int32}
_PREFIX = "widened_"


def widened(tensor: Tensor) -> Tensor:
    wider = _WIDER.get(tensor.dtype.name)
    return tensor if wider is None else tf.cast(tensor, wider, _PREFIX + tensor.op.name)


def as_computed(tensor: Tensor) -> Tensor:
    """In Python an action keeps its space's type: gym's `contains` refuses a wider one."""
    is_widened = tensor.op.type == "Cast" and tensor.op.name.startswith(_PREFIX)
    return tensor.op.inputs[0] if is_widened else tensor
