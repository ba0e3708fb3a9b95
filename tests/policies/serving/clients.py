"""Servers on loopback, in a thread or in a process of their own, and a client for them."""

import contextlib
import http.client
import json
import subprocess
import threading
import time
import urllib.parse

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from rl_estimator.policies.serving.limits import Limits
from rl_estimator.policies.serving.server import Server


class Client:
    def __init__(self, url):
        self.url = url
        self.address = urllib.parse.urlsplit(url)
        self.connection = http.client.HTTPConnection(self.address.netloc, timeout=60)

    def call(self, suffix="", body=None, method=None, path=None, headers=None):
        """The status and the JSON of the reply. Dicts and lists are sent as JSON."""
        body = json.dumps(body) if isinstance(body, (dict, list)) else body
        method = method or ("GET" if body is None else "POST")
        self.connection.request(method, path or self.address.path + suffix, body, headers or {})
        reply = self.connection.getresponse()
        assert reply.getheader("Content-Type") == "application/json"
        return reply.status, json.loads(reply.read())

    def predict(self, inputs, version=""):
        columns = {name: np.asarray(value).tolist() for name, value in inputs.items()}
        status, reply = self.call(f"{version}:predict", {"inputs": columns})
        assert status == 200, reply
        outputs = reply["outputs"] if isinstance(reply["outputs"], dict) else {"action": reply["outputs"]}
        return {name: np.array(value) for name, value in outputs.items()}

    def metric(self, name, **labels):
        """Its value, or None if the server has no such sample."""
        self.connection.request("GET", "/monitoring/prometheus/metrics")
        families = text_string_to_metric_families(self.connection.getresponse().read().decode())
        samples = (sample for family in families for sample in family.samples)
        return next((x.value for x in samples if (x.name, x.labels) == (name, labels)), None)

    def states(self):
        return {int(entry["version"]): entry["state"] for entry in self.call()[1]["model_version_status"]}

    def wait_for(self, states):
        wait_until(self.states, states)


def wait_until(read, expected):
    deadline = time.monotonic() + 60
    while read() != expected:
        assert time.monotonic() < deadline, read()
        time.sleep(0.05)


@contextlib.contextmanager
def serving(export_dir, stall_seconds=30):
    server = Server(export_dir, "policy", "127.0.0.1", 0, 2, Limits(2**20, 64, stall_seconds))
    thread = threading.Thread(target=server.run)
    thread.start()
    client = Client(server.url)
    try:
        yield client
    finally:
        client.connection.close()
        server.stop()
        thread.join()


@contextlib.contextmanager
def server_process(command, exit_code=0, **options):
    with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            client = Client(url)
            client.pid = process.pid
            yield client
            process.terminate()
            assert process.wait(60) == exit_code
        finally:
            process.kill()
