"""The server takes a table's labels exactly as the SavedModel does, which TensorFlow Serving would run."""

import base64

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.policies.predictors import open_saved_model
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
def test_the_server_takes_each_spelling_as_the_graph_does_and_counts_the_others(exports, format):
    graph = open_saved_model(exports / "saved_model" / "1")
    (name,) = graph.inputs
    labels = [*CITIES, "leeds", "ZÜRICH", "York", " Leeds", "Zu\u0308rich", ""]
    expected = graph({name: np.array([label.encode() for label in labels], object)}, ["q_values"])["q_values"]
    np.testing.assert_allclose(expected[[2, 3, 5, 6, 7]], expected[[0, 1, 4, 4, 4]], atol=1e-6)
    assert len(np.unique(expected[[0, 1, 4], 0])) == 3
    with serving(exports / format) as client:
        np.testing.assert_allclose(client.predict({name: labels})["q_values"], expected, atol=1e-4)
        assert client.metric("rl_estimator_other_categories_total", input=name) == 4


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
