"""What one client can take of the server, and what the server tells those who watch it."""

import contextlib
import gzip
import http.client
import json
import os
import re
import resource
import shutil
import socket
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rl_estimator import UserError
from rl_estimator.policies.policy import Policy
from rl_estimator.policies.serving.protocol import predict, screen
from rl_estimator.specs import DiscreteActions, EnvSpec, Input
from tests.fuzzing.readers import describe
from tests.policies.serving.clients import Client, server_process, serving, wait_until
from tests.support import script_command

GOOD = json.dumps({"instances": [[1003, 1000, 1000]]}).encode()
GZIP = {"Content-Encoding": "gzip"}
HEAD = b"POST /v1/models/policy:predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture(scope="module")
def client(shipped):
    with serving(shipped("dqn-none").onnx) as client:
        yield client


@pytest.fixture
def connect():
    """Opens a connection to a client's server, and sends it some bytes."""
    with contextlib.ExitStack() as stack:

        def connect(client, data):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.address.port), 60))
            connection.sendall(data)
            return connection

        yield connect


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def test_a_gzip_body_is_answered_like_a_plain_one(client):
    expected = client.call(":predict", GOOD)
    assert expected[0] == 200
    largest = gzip.compress(GOOD.ljust(2**20))
    for body in (gzip.compress(GOOD), iter([largest[:5], largest[5:]])):
        assert client.call(":predict", body, headers=GZIP) == expected


@pytest.mark.parametrize(
    "body, status, message",
    [
        pytest.param(gzip.compress(GOOD.ljust(2**20 + 1)), 413, "limit of 1,048,576", id="expands"),
        pytest.param(gzip.compress(GOOD)[:-1], 400, "cut short", id="cut"),
        pytest.param(gzip.compress(GOOD) * 2, 400, "more data follows", id="twice"),
        pytest.param(GOOD, 400, "not one gzip stream", id="plain"),
    ],
)
def test_a_bad_gzip_body_is_refused(client, body, status, message):
    found, reply = client.call(":predict", body, headers=GZIP)
    assert found == status and message in reply["error"]
    assert client.metric("rl_estimator_held_body_bytes") == 0


@pytest.mark.parametrize("shape", [[4], [84, 84, 4]])
@pytest.mark.parametrize("item", [b"[],", b"{},", b'"a",'])
def test_a_body_of_empty_values_is_refused_without_being_parsed(shape, item):
    body = b'{"instances": [%s0]}' % (item * 300_000)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="more values, lists or text than a batch can"):
            screen(body, {"observation": shape}, 1024)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


def test_a_full_batch_passes_the_screen_and_a_much_larger_one_does_not():
    shapes = {"observation_view": [10, 10, 1], "observation_dish": []}
    row = json.dumps({"observation_view": [[[0]] * 10] * 10, "observation_dish": 0})
    screen(f'{{"instances": [{",".join([row] * 2000)}]}}'.encode(), shapes, 2000)
    with pytest.raises(UserError, match="The limit is 2,000 rows"):
        screen(f'{{"instances": [{",".join([row] * 3000)}]}}'.encode(), shapes, 2000)


def test_an_image_policy_stops_parsing_far_past_the_batch_and_joins_its_blocks():
    spec = EnvSpec((Input("observation", "box", (100, 100, 1), "int32"),), DiscreteActions((2,), (0,)))
    policy = Policy(lambda inputs, _: {"action": inputs["observation"][:, -1, -1, 0]}, describe(spec))
    with pytest.raises(UserError, match="more rows than the limit of 1,024"):
        predict(policy, b'{"instances": [%s' % (b"[]," * 200_000), 1024)
    rows = [[[[number]] * 100] * 100 for number in range(8)]
    assert predict(policy, json.dumps({"inputs": rows}).encode(), 1024) == {"outputs": list(range(8))}


def test_large_bodies_share_a_budget_that_small_ones_are_free_of(client, connect):
    holders = [connect(client, HEAD % 2**20 + GOOD.ljust(2**20 - 1)) for _ in range(16)]
    wait_until(lambda: client.metric("rl_estimator_held_body_bytes"), 16 * (2**20 - 1))
    assert client.call(":predict", GOOD.ljust(2**17))[0] == 503
    assert client.call(":predict", GOOD)[0] == 200
    for holder in holders:
        holder.close()
    wait_until(lambda: client.metric("rl_estimator_held_body_bytes"), 0)
    assert client.call(":predict", GOOD.ljust(2**17))[0] == 200


def test_stalled_and_dripping_clients_time_out_and_idle_ones_stay(shipped, connect):
    with serving(shipped("dqn-none").onnx, stall_seconds=1) as client:
        idle = connect(client, HEAD % len(GOOD) + GOOD)
        assert reply_on(idle)[0] == 200
        stalled = [connect(client, start) for start in (b"POST /v1/mod", HEAD % 99 + b"{")]
        dripping = connect(client, HEAD % 9999)
        with pytest.raises(ConnectionError):
            for _ in range(600):
                dripping.sendall(b" ")
                time.sleep(0.05)
        for status, reply in map(reply_on, stalled):
            assert status == 408 and "--stall_seconds" in reply["error"]
        assert client.metric("rl_estimator_dropped_connections_total", reason="stalled") == 3
        idle.sendall(HEAD % len(GOOD) + GOOD)
        assert reply_on(idle)[0] == 200


@pytest.mark.parametrize(
    "data",
    [b"\x16\x03\x01 not http\r\n\r\n", b"GET / HTTP/1.1\r\nX: " + b"x" * 2**16],
    ids=["tls", "headers"],
)
def test_what_is_not_http_gets_a_json_error(client, connect, data):
    status, reply = reply_on(connect(client, data))
    assert status == 400 and "not a valid HTTP request" in reply["error"]


def test_health_and_metrics_and_a_version_with_leading_zeros(shipped, tmp_path):
    for name in ("99", "00000123"):
        shutil.copytree(shipped("dqn-none").onnx / "1", tmp_path / name)
    (tmp_path / "124").mkdir()
    with serving(tmp_path) as client:
        assert client.call(path="/health") == (200, {"status": "ok", "version": "123"})
        assert client.states() == {124: "END", 123: "AVAILABLE", 99: "AVAILABLE"}
        assert client.call("/metadata")[1]["model_spec"]["version"] == "123"
        for version, body in (("/versions/123", GOOD), ("/versions/00000123", GOOD), ("", b"{")):
            client.call(f"{version}:predict", body)
        client.call(path="/anything")
        for call, code, count in (("predict", "200", 2), ("predict", "400", 1), ("unknown", "404", 1)):
            assert client.metric("rl_estimator_requests_total", call=call, code=code) == count
        assert client.metric("rl_estimator_request_seconds_count", call="predict") == 3
        assert client.metric("rl_estimator_version_available", version="123") == 1
        assert client.metric("rl_estimator_version_available", version="124") == 0
        assert client.metric("rl_estimator_connections") == 1


@pytest.mark.long
def test_more_half_sent_requests_than_descriptors(shipped, connect, tmp_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    command = script_command("serve", f"--export_dir={shipped('dqn-none').onnx}", "--stall_seconds=600")
    with open(tmp_path / "log", "w") as log:
        with server_process(["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", *command], stderr=log) as earlier:
            assert earlier.call(":predict", GOOD)[0] == 200
            for _ in range(1100):
                connect(earlier, HEAD % 99 + b"{")
            assert Client(earlier.url).call(":predict", GOOD)[0] == 200
            assert earlier.call(":predict", GOOD)[0] == 200
    text = (tmp_path / "log").read_text()
    assert "limit of 960 connections" in text and "Waiting up to 5 s for requests" in text
    assert len(text) < 1000


@pytest.mark.long
def test_a_client_that_takes_no_replies_is_dropped(shipped, connect):
    with serving(shipped("dqn-none").onnx, stall_seconds=1) as client:
        deaf = connect(client, b"")
        with pytest.raises(ConnectionError):
            for _ in range(100_000):
                deaf.sendall(b"GET /monitoring/prometheus/metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 100)
        assert client.metric("rl_estimator_dropped_connections_total", reason="stalled") == 1


@pytest.mark.long
def test_sigterm_ends_a_server_whose_load_hangs(shipped, tmp_path):
    source, export_dir = shipped("dqn-none").saved_model / "1", tmp_path / "out"
    for folder in (export_dir / "1", tmp_path / "stuck"):
        shutil.copytree(source, folder)
    index = tmp_path / "stuck" / "variables" / "variables.index"
    index.unlink()
    os.mkfifo(index)  # Opening it waits for ever, as on a dead network disk.
    command = script_command("serve", f"--export_dir={export_dir}")
    with open(tmp_path / "log", "w") as log, server_process(command, exit_code=1, stderr=log) as client:
        (tmp_path / "stuck").rename(export_dir / "2")
        waits = Path(f"/proc/{client.pid}/task").glob
        wait_until(
            lambda: any(
                x.read_text() in ("wait_for_partner", "pipe_wait", "fifo_open") for x in waits("*/wchan")
            ),
            True,
        )
        assert client.call(":predict", GOOD)[0] == 200
    assert f"still waiting for {export_dir / '2'} to load" in (tmp_path / "log").read_text()


def megabytes(pid, key):
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.long
def test_memory_stays_flat_over_200_refused_requests_of_the_largest_size(shipped):
    size = 16 * 2**20
    kinds = [
        (b'{"instances": [%s[]]}' % (b"[]," * (size // 3 - 10)), {}, 400),
        (b'{"instances": [%s0]}' % (b"[1,2,3]," * (size // 8 - 10)), {}, 400),
        (b'{"instances": [[1, 2, "%s"]]}' % (b"x" * (size - 30)), {}, 400),
        (b'{"instances": [%s[' % (b"[1.5,2.5,3.5]," * 30_000).ljust(size - 30), {}, 400),
        (gzip.compress(b" " * 4 * size), GZIP, 413),
    ]
    with server_process(script_command("serve", f"--export_dir={shipped('dqn-none').saved_model}")) as client:

        def refuse(number):
            body, headers, status = kinds[number % len(kinds)]
            sender = Client(client.url)
            assert sender.call(":predict", body, headers=headers)[0] == status
            sender.connection.close()

        start, resident = megabytes(client.pid, "VmRSS"), []
        with ThreadPoolExecutor(3) as pool:
            for _ in range(10):
                refusals = pool.map(refuse, range(20))
                assert client.call(":predict", GOOD)[0] == 200
                assert len(list(refusals)) == 20
                resident.append(round(megabytes(client.pid, "VmRSS")))
        peak = megabytes(client.pid, "VmHWM")
    print(f"MiB at the start: {start:.0f}; after each 20 requests: {resident}; at the peak: {peak:.0f}")
    assert min(resident[-3:]) < max(resident[:5]) + 32 and peak < start + 320
