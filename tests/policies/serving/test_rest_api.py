"""The forms of TensorFlow Serving's REST API, and the answers to bad requests, over real sockets."""

import json
import socket

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.policies.predictors import open_saved_model
from tests.policies.serving.clients import serving

ROWS = [[1003, 1000, 1000], [1000, 1000.5, 1003]]
GOOD = {"instances": ROWS}


@pytest.fixture(scope="module")
def client(shipped):
    with serving(shipped("dqn-none").saved_model) as client:
        yield client


@pytest.fixture(scope="module")
def menu(shipped):
    """A client, and one good row."""
    run = shipped("menu")
    row = {name: x.tolist() for name, x in run.live[0][0]["inputs"].items()}
    with serving(run.onnx) as client:
        yield client, {**row, "state": rle.load_policy(run.onnx).initial_state().tolist()}


def assert_refused(reply, status, message):
    assert (reply[0], list(reply[1])) == (status, ["error"])
    assert message in reply[1]["error"] and len(reply[1]["error"]) < 400


@pytest.mark.parametrize("version", ["", "/versions/1"])
def test_status_and_metadata(client, shipped, version):
    available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert client.call(version) == (200, {"model_version_status": [available]})

    def info(tensor, dtype, *sizes):
        shape = {"dim": [{"size": size, "name": ""} for size in sizes], "unknown_rank": False}
        return {"dtype": dtype, "tensor_shape": shape, "name": tensor.name}

    model = open_saved_model(shipped("dqn-none").saved_model / "1")
    signature = {
        "inputs": {"observation": info(model.inputs["observation"], "DT_FLOAT", "-1", "3")},
        "outputs": {
            "action": info(model.outputs["action"], "DT_INT64", "-1"),
            "q_values": info(model.outputs["q_values"], "DT_FLOAT", "-1", "3"),
        },
        "method_name": "tensorflow/serving/predict",
    }
    assert client.call(f"{version}/metadata")[1] == {
        "model_spec": {"name": "policy", "signature_name": "", "version": "1"},
        "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
    }


def test_rows_get_rows_and_columns_get_columns(client, shipped):
    q_values = rle.load_policy(shipped("dqn-none").saved_model).predict(ROWS)["q_values"].tolist()
    rows = {"predictions": [{"action": -1, "q_values": q_values[0]}, {"action": 1, "q_values": q_values[1]}]}
    columns = {"outputs": {"action": [-1, 1], "q_values": q_values}}
    for body, expected in [
        (GOOD, rows),
        ({"instances": [{"observation": row} for row in ROWS], "signature_name": "serving_default"}, rows),
        ({"inputs": ROWS, "signature_name": ""}, columns),
        ({"inputs": {"observation": ROWS}, "note": '\\"' + "[" * 50}, columns),
    ]:
        assert client.call(":predict", body) == client.call("/versions/1:predict", body) == (200, expected)


def test_a_lone_output_goes_without_its_name(shipped):
    export_dir = shipped("one-output").onnx
    actions = rle.load_policy(export_dir).act([[0, 1], [1, 0]])[0].tolist()
    with serving(export_dir) as client:
        assert client.call(":predict", {"instances": [[0, 1], [1, 0]]})[1] == {"predictions": actions}
        assert client.call(":predict", {"inputs": [[0, 1], [1, 0]]})[1] == {"outputs": actions}


def test_a_large_batch_of_several_inputs(menu):
    client, row = menu
    body = {"instances": [row] * 64}
    assert len(json.dumps(body)) > 64 * 1024  # Larger bodies take another path, through a thread.
    (alone,) = client.call(":predict", {"instances": [row]})[1]["predictions"]
    predictions = client.call(":predict", body)[1]["predictions"]
    assert [prediction["action"] for prediction in predictions] == [alone["action"]] * 64
    np.testing.assert_allclose(predictions[-1]["q_values"], alone["q_values"], atol=1e-5)


BAD_BODIES = [
    (b"", "not valid JSON"),
    (b'{"instances": [[1, 2', "not valid JSON"),
    (b"\xff\xfe{}", "not valid JSON"),
    (b"[[1, 2, 3]]", "must be a JSON object"),
    ({}, 'either "instances"'),
    ({"instances": ROWS, "inputs": ROWS}, "not both"),
    ({**GOOD, "signature_name": "other"}, "The only one is serving_default"),
    ({"instances": []}, "at least one"),
    ({"instances": {"observation": ROWS}}, "instances must be a list"),
    ({"inputs": 5}, "observation must be a list"),
    ({"inputs": {}}, "observation is missing"),
    ({"inputs": {"observations": ROWS}}, "Did you mean observation?"),
    ({"inputs": {"\ud800" * 10_000: ROWS}}, "is not an input"),
    ({"instances": [ROWS[0], {"observation": ROWS[0]}]}, "mixes objects"),
    ({"instances": ROWS[0]}, "has shape [3]. It must be [batch, 3]"),
    ({"instances": [[1, 2]]}, "has shape [1, 2]. It must be [batch, 3]"),
    ({"instances": [[[1], [2], [3]]]}, "has shape [1, 3, 1]"),
    ({"instances": [[1, 2, 3], [1, 2]]}, "unequal shape"),
    ({"instances": [[1, 2, "3"]]}, 'holds "3"'),
    ({"instances": [[1, 2, True]]}, "holds true"),
    ({"instances": [[1, 2, None]]}, "holds null"),
    ({"instances": [[1, 2, {"b64": "AA=="}]]}, "takes numbers"),
    (b'{"instances": [[1, NaN, 3]]}', "observation[0, 1] is nan"),
    (b'{"instances": [[1, 2, -Infinity]]}', "must be finite"),
    (b'{"instances": [[1, 2, 1e39]]}', "float32's range"),
    (b'{"instances": [[1, 2, %s]]}' % (b"9" * 500_000), "out of range"),
    ({"instances": ROWS[:1] * 65}, "above the limit of 64"),
    ({"inputs": ROWS[:1] * 65}, "above the limit of 64"),
    (b'{"instances": %s}' % (b"[" * 32 + b"]" * 32), "deeper than the limit of 32"),
    (b'{"a":' * 50_000, "deeper than the limit of 32"),
    (b'{"instances": [%s[]]}' % (b"[]," * 300_000), "The limit is 64 rows (--max_batch)"),
]


@pytest.mark.parametrize("body, message", BAD_BODIES, ids=[message for _, message in BAD_BODIES])
def test_a_bad_body_gets_400_and_the_server_stays_up(client, body, message):
    assert_refused(client.call(":predict", body), 400, message)
    assert client.call(":predict", GOOD)[0] == 200


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("observation_dish", 2, "outside its range -1 to 1"),
        ("observation_dish", 2**64, "outside the range of its type"),
        ("observation_dish", 1.0, "takes whole numbers"),
        ("observation_flags", [0, 2], "must be 0 or 1"),
        ("observation_table_1", [0, 2**31], "int32 cannot hold"),
        ("observation_picture", np.full((6, 8, 3), 256).tolist(), "uint8 cannot hold"),
        ("action_mask", [1, 0, 1], "takes true or false"),
        ("action_mask", [False] * 3, "allows no action"),
        ("state", [0, 0], "must be [batch, 152]"),
        ("state", None, "Send zeros to start an episode"),
    ],
)
def test_a_bad_value_is_named_in_either_form(menu, name, value, message):
    client, row = menu
    row = {key: x for key, x in {**row, name: value}.items() if x is not None}
    for body in ({"instances": [row]}, {"inputs": {key: [x] for key, x in row.items()}}):
        reply = client.call(":predict", body)
        assert_refused(reply, 400, message)
        assert name in reply[1]["error"]


def test_several_inputs_need_names_and_one_batch_size(menu):
    client, row = menu
    assert_refused(client.call(":predict", {"instances": [[1]]}), 400, "must be an object with these inputs")
    columns = {**{key: [x] for key, x in row.items()}, "observation_dish": [0, 0]}
    assert_refused(client.call(":predict", {"inputs": columns}), 400, "one batch size")


def test_a_body_past_the_limit_gets_413_with_or_without_a_length(client):
    padded = json.dumps(GOOD).encode().ljust(2**20)
    assert client.call(":predict", padded)[0] == 200
    for body in (padded + b" ", iter([padded, b" "])):
        assert_refused(client.call(":predict", body), 413, "limit of 1,048,576 bytes")
        assert client.call(":predict", GOOD)[0] == 200


def test_a_stalled_client_holds_up_nobody(client):
    with socket.create_connection(("127.0.0.1", client.address.port)) as stalled:
        stalled.sendall(b"POST /v1/models/policy:predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")
        assert client.call(":predict", GOOD)[0] == 200
    assert client.call(":predict", GOOD)[0] == 200


@pytest.mark.parametrize(
    "method, path, status, message",
    [
        ("GET", "/", 404, "No such path"),
        ("GET", "/v1/models/policy/versions/one", 404, "No such path"),
        ("GET", "/v1/models/other", 404, "no model 'other'"),
        ("POST", "/v1/models/other:predict", 404, "no model 'other'"),
        ("GET", "/v1/models/policy/versions/7/metadata", 404, "Version 7 is not being served"),
        ("POST", "/v1/models/policy/versions/7:predict", 404, "Version 7 is not being served"),
        ("POST", "/v1/models/policy/labels/stable:predict", 400, "label"),
        ("POST", "/v1/models/policy:classify", 400, "Use :predict"),
        ("GET", "/v1/models/policy:predict", 405, "takes POST"),
        ("DELETE", "/v1/models/policy", 405, "Method Not Allowed"),
    ],
)
def test_a_wrong_address_gets_a_json_error(client, method, path, status, message):
    assert_refused(client.call(method=method, path=path), status, message)
