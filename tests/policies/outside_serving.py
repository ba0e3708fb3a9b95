"""Two parts of TensorFlow Serving, without this package. It runs on 2.15, with tensorflow-serving-api.

usage: outside_serving.py load|parse JOBS.json. Prints one line of JSON for each job.
"""

import ctypes
import json
import sys
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from outside_replay import replay
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2

LIBRARY = ctypes.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p)]


class Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


def call(name, *arguments, gives=c_void_p):
    function = getattr(LIBRARY, name)
    function.restype = gives
    result = function(*arguments)
    return c_void_p(result) if gives is c_void_p else result


def checked_call(name, *arguments):
    status = call("TF_NewStatus")
    result = call(name, *arguments, status)
    if call("TF_GetCode", status, gives=c_int):
        raise RuntimeError(call("TF_Message", status, gives=c_char_p).decode())
    return result


class NativeModel:
    def __init__(self, folder):
        self.graph, meta, tags = call("TF_NewGraph"), Buffer(), (c_char_p * 1)(b"serve")
        arguments = call("TF_NewSessionOptions"), None, folder.encode(), tags, 1, self.graph, byref(meta)
        self.session = checked_call("TF_LoadSessionFromSavedModel", *arguments)
        definition = meta_graph_pb2.MetaGraphDef.FromString(ctypes.string_at(meta.data, meta.length))
        self.signature = definition.signature_def["serving_default"]

    def __call__(self, inputs):
        names = list(self.signature.outputs)
        feeds = self._ends(self.signature.inputs[name] for name in inputs)
        fetches = self._ends(self.signature.outputs[name] for name in names)
        values, results = (c_void_p * len(feeds))(*map(to_tensor, inputs.values())), (c_void_p * len(names))()
        arguments = feeds, values, len(feeds), fetches, results, len(names), None, 0, None
        checked_call("TF_SessionRun", self.session, None, *arguments)
        return {name: to_array(c_void_p(result)) for name, result in zip(names, results)}

    def _ends(self, infos):
        ends = [
            Output(call("TF_GraphOperationByName", self.graph, name.encode()), int(index))
            for name, index in (info.name.split(":") for info in infos)
        ]
        return (Output * len(ends))(*ends)


def to_tensor(array):
    dtype, shape = tf.as_dtype(array.dtype).as_datatype_enum, (c_int64 * array.ndim)(*array.shape)
    tensor = call("TF_AllocateTensor", dtype, shape, array.ndim, c_size_t(array.nbytes))
    ctypes.memmove(call("TF_TensorData", tensor), array.tobytes(), array.nbytes)
    return tensor


def to_array(tensor):
    axes = range(call("TF_NumDims", tensor, gives=c_int))
    data = ctypes.string_at(call("TF_TensorData", tensor), call("TF_TensorByteSize", tensor, gives=c_size_t))
    values = np.frombuffer(data, tf.as_dtype(call("TF_TensorType", tensor, gives=c_int)).as_numpy_dtype)
    return values.reshape([call("TF_Dim", tensor, axis, gives=c_int64) for axis in axes])


def load(folder, episodes):
    try:
        model = NativeModel(folder)
    except RuntimeError as error:
        return {"error": str(error)}
    description = json.loads(Path(folder, "policy.json").read_text())
    types = {name: tf.as_dtype(info.dtype).name for name, info in model.signature.outputs.items()}
    return {"types": types, "steps": list(replay(model, description, episodes))}


def parse(folder, status, metadata):
    """The parser refuses a field or an enum's value that the protos lack."""
    statuses = json_format.ParseDict(status, get_model_status_pb2.GetModelStatusResponse())
    # TensorFlow Serving's REST API prints this Any without its type, and so do we.
    metadata["metadata"]["signature_def"]["@type"] = "type.googleapis.com/tensorflow.serving.SignatureDefMap"
    reply = json_format.ParseDict(metadata, get_model_metadata_pb2.GetModelMetadataResponse())
    signatures = get_model_metadata_pb2.SignatureDefMap.FromString(reply.metadata["signature_def"].value)
    return {
        "states": [
            [x.version, x.State.Name(x.state), x.status.error_code] for x in statuses.model_version_status
        ],
        "model": [reply.model_spec.name, reply.model_spec.version.value],
        "has_the_models_signature": signatures.signature_def["serving_default"]
        == NativeModel(folder).signature,
    }


if __name__ == "__main__":
    for job in json.loads(Path(sys.argv[2]).read_text()):
        print(json.dumps({"load": load, "parse": parse}[sys.argv[1]](*job)))
