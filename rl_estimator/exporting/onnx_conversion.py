"""From a loaded SavedModel to model.onnx, with the signature's names."""

import warnings
from pathlib import Path

from rl_estimator.compat import tf
from rl_estimator.errors import UserError
from rl_estimator.exporting.description import ONNX_MODEL
from rl_estimator.exporting.sessions import SessionPredictor
from rl_estimator.importing import import_extra

_OPSET = 15  # The newest that onnxruntime 1.10 runs.
_REMEDY = "Use --format=saved_model, or change the torso."


def convert_to_onnx(model: SessionPredictor, folder: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tf2onnx = import_extra("tf2onnx", "onnx")
    for name in model.inputs.keys() & model.outputs.keys():
        raise UserError(f"ONNX cannot give an input and an output the one name {name}. Rename that layer.")
    inputs, outputs = (
        {tensor.name: name for name, tensor in tensors.items()} for tensors in (model.inputs, model.outputs)
    )
    names = {**inputs, **outputs}
    # tf2onnx adds to the default graph, which may be the caller's.
    with tf.Graph().as_default():
        frozen = tf.graph_util.convert_variables_to_constants(
            model.session, model.session.graph.as_graph_def(), [name.split(":")[0] for name in names]
        )
        try:
            converted, _ = tf2onnx.convert.from_graph_def(
                frozen, "policy", list(inputs), list(outputs), _OPSET, tensors_to_rename=names
            )
        except Exception as error:  # Its handlers raise whatever they meet.
            raise UserError(f"tf2onnx cannot convert this network ({error!r:.300}). {_REMEDY}") from None
    # It passes on the operations that it does not know, as they are.
    defs = import_extra("onnx.defs", "onnx")
    unknown = sorted({node.op_type for node in converted.graph.node if not defs.has(node.op_type)})
    if unknown:
        raise UserError(f"ONNX has no counterpart of {', '.join(unknown)}. {_REMEDY}")
    for value in (*converted.graph.input, *converted.graph.output):
        for dimension in value.type.tensor_type.shape.dim[:1]:
            dimension.dim_param = "batch"
    (folder / ONNX_MODEL).write_bytes(converted.SerializeToString())
