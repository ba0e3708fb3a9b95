"""Writes the Estimator's SavedModel, cut down to what its outputs need, and converts that to ONNX."""

import warnings
from pathlib import Path
from typing import Any, Iterable, Sequence, Set

from rl_estimator.errors import UserError
from rl_estimator.model.acting import input_placeholders
from rl_estimator.model.inputs import state_size
from rl_estimator.model.sessions import make_estimator
from rl_estimator.policies.description import ONNX_MODEL, SAVED_MODEL
from rl_estimator.policies.predictors import SessionPredictor, widened
from rl_estimator.run_spec import RunSpec
from rl_estimator.storage.checkpoints import Checkpoint
from rl_estimator.system.compat import Tensors, tf
from rl_estimator.system.importing import import_extra
from rl_estimator.trainer import model_fn

_VARIABLES = (tf.GraphKeys.GLOBAL_VARIABLES, tf.GraphKeys.TRAINABLE_VARIABLES)
_FOR_LOADING = ("saved_model_main_op", "saved_model_assets", "asset_filepaths", "table_initializer")


_OPSET = 15  # The newest that onnxruntime 1.10 runs.
_REMEDY = "Use --format=saved_model, or change the torso."


def placeholders(run: RunSpec) -> Tensors:
    return input_placeholders(run.spec, state_size(run.config, run.spec), takes_labels=True, items=run.items)


def write_saved_model(
    run: RunSpec, checkpoint: Checkpoint, parent: Path, layers: Sequence[str], widen: bool
) -> Path:
    """Returns the new folder in `parent`. With `widen`, TensorFlow Serving can write each output."""
    variable_nodes = []

    def receiver() -> Any:
        inputs = placeholders(run)
        return tf.estimator.export.ServingInputReceiver(inputs, inputs)

    def pruned_model_fn(features: Tensors, mode: str) -> Any:
        graph = tf.get_default_graph()
        spec = model_fn(run, features, mode, layers)
        outputs = spec.export_outputs["serving_default"].outputs
        if widen:
            outputs = {name: widened(tensor) for name, tensor in outputs.items()}
        needed = _ancestors(outputs.values())
        if any("PyFunc" in op.type for op in needed):
            raise UserError(
                "The torso calls Python (py_func), which an export cannot hold. Write it in TensorFlow ops."
            )
        # PREDICT also builds variables that only learning reads, such as noise scales and a twin critic.
        for key in _VARIABLES:
            graph.get_collection_ref(key)[:] = [v for v in graph.get_collection(key) if v.op in needed]
        for variable in tf.global_variables():
            stored = variable.to_proto()
            variable_nodes.extend([stored.initializer_name, stored.snapshot_name, stored.initial_value_name])
        return spec._replace(
            export_outputs={"serving_default": tf.estimator.export.PredictOutput(outputs)},
            scaffold=tf.train.Scaffold(saver=tf.train.Saver()),
        )

    estimator = make_estimator(pruned_model_fn, run.config, checkpoint.path)
    written = estimator.export_saved_model(str(parent), receiver, checkpoint_path=checkpoint.weights)
    folder = Path(written.decode())
    _prune(folder / SAVED_MODEL, variable_nodes)
    return folder


def _ancestors(tensors: Iterable[Any]) -> Set[Any]:
    found, waiting = set(), [tensor.op for tensor in tensors]
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return found


def _prune(path: Path, variable_nodes: Sequence[str]) -> None:
    """Drops the nodes that neither loading nor the signature uses."""
    from tensorflow.core.protobuf import saved_model_pb2

    model = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    meta = model.meta_graphs[0]
    saver, signature = meta.saver_def, meta.signature_def["serving_default"]
    kept = [*variable_nodes, saver.restore_op_name, saver.save_tensor_name, saver.filename_tensor_name]
    kept += [info.name for info in (*signature.inputs.values(), *signature.outputs.values())]
    for key in list(meta.collection_def):
        if key in _FOR_LOADING:
            kept += meta.collection_def[key].node_list.value
        elif key not in _VARIABLES:
            del meta.collection_def[key]
    nodes = [name.split(":")[0] for name in kept if name]
    meta.graph_def.CopyFrom(tf.graph_util.extract_sub_graph(meta.graph_def, nodes))
    path.write_bytes(model.SerializeToString())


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
