"""Replays episodes through exports with nothing but NumPy and a current TensorFlow or onnxruntime.

usage: outside_replay.py saved_model|onnx JOBS.json. Prints, for each job, every output at every step.
"""

import json
import sys
from pathlib import Path

import numpy as np


def open_saved_model(folder):
    import tensorflow as tf

    model = tf.saved_model.load(folder)

    def predict(inputs):
        outputs = model.signatures["serving_default"](**{name: tf.constant(x) for name, x in inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    return predict


def open_onnx(folder):
    import onnxruntime

    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    return lambda inputs: dict(zip([x.name for x in session.get_outputs()], session.run(None, inputs)))


def replay(predict, description, episodes):
    size = description["state_size"]
    for steps in episodes:
        state = np.zeros((1, size), np.float32)
        for step in steps:
            inputs = {name: np.array([x], description["inputs"][name]["dtype"]) for name, x in step.items()}
            outputs = predict({**inputs, "state": state} if size else inputs)
            state = outputs.get("next_state")
            yield {name: x[0].tolist() for name, x in outputs.items()}


if __name__ == "__main__":
    sys.modules["rl_estimator"] = None
    if sys.argv[1] == "onnx":
        sys.modules["tensorflow"] = None
    for folder, episodes in json.loads(Path(sys.argv[2]).read_text()):
        predict = (open_onnx if sys.argv[1] == "onnx" else open_saved_model)(folder)
        print(
            json.dumps(list(replay(predict, json.loads(Path(folder, "policy.json").read_text()), episodes)))
        )
