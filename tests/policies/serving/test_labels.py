"""The server takes a table's labels exactly as the SavedModel does, which TensorFlow Serving would run."""

import base64

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.policies.predictors import open_saved_model
from rl_estimator.system.compat import tf
from tests.policies.serving.clients import serving
from tests.runs import tables

CITIES = ["Leeds", "Zürich"]


def b64(text):
    return {"b64": base64.b64encode(text.encode()).decode()}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cities")
    rows = [[CITIES[n % 2], ["hat", "coat"][n % 3 % 2], n % 5] for n in range(30)]
    path = tables.write(folder / "log.csv", ["city", "offer", "reward"], rows)
    log = {"data": {"files": [path], "observation": ["city"], "action": ["offer"]}}
    run = rle.Experiment(tables.brief(log), folder / "run")
    run.train()
    for format in ("saved_model", "onnx"):
        run.export(folder / format, format=format)
    return folder


@pytest.mark.parametrize("format", ["saved_model", "onnx"])
def test_a_label_is_taken_if_and_only_if_the_graph_takes_it(exports, format):
    graph = open_saved_model(exports / "saved_model" / "1")
    (name,) = graph.inputs
    with serving(exports / format) as client:
        for label in ("leeds", " Leeds", "Zu\u0308rich", "York"):
            with pytest.raises(tf.errors.InvalidArgumentError):
                graph({name: np.array([label.encode()], object)}, ["q_values"])
            assert client.call(":predict", {"instances": [label]})[0] == 400
        assert "Did you mean Leeds?" in client.call(":predict", {"instances": ["leeds"]})[1]["error"]
        expected = graph({name: np.array([city.encode() for city in CITIES], object)}, ["q_values"])
        np.testing.assert_allclose(
            client.predict({name: CITIES})["q_values"], expected["q_values"], atol=1e-4
        )


def test_a_label_may_come_in_base64(exports):
    with serving(exports / "onnx") as client:
        (name,) = rle.load_policy(exports / "onnx").description["inputs"]
        for form in (
            lambda rows: {"instances": rows},
            lambda rows: {"instances": [{name: row} for row in rows]},
            lambda rows: {"inputs": rows},
            lambda rows: {"inputs": {name: rows}},
        ):
            plain = client.call(":predict", form(CITIES))
            assert plain[0] == 200 and client.call(":predict", form([b64(city) for city in CITIES])) == plain
        for bad in ("!", 3, "/w=="):
            assert client.call(":predict", {"instances": [{"b64": bad}]})[0] == 400
