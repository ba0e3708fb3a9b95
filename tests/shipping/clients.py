"""Servers on loopback, in a thread or in a process of their own, and a client for them."""

import contextlib
import http.client
import json
import subprocess
import threading
import time
import urllib.parse

import numpy as np

from rl_estimator.serving.app import Limits
from rl_estimator.serving.server import Server


class Client:
    def __init__(self, url):
        self.url = url
        self.address = urllib.parse.urlsplit(url)
        self.connection = http.client.HTTPConnection(self.address.netloc, timeout=60)

    def call(self, suffix="", body=None, method=None, path=None):
        """The status and the JSON of the reply. Dicts and lists are sent as JSON."""
        body = json.dumps(body) if isinstance(body, (dict, list)) else body
        method = method or ("GET" if body is None else "POST")
        self.connection.request(method, path or self.address.path + suffix, body)
        reply = self.connection.getresponse()
        assert reply.getheader("Content-Type") == "application/json"
        return reply.status, json.loads(reply.read())

    def predict(self, inputs, version=""):
        columns = {name: np.asarray(value).tolist() for name, value in inputs.items()}
        status, reply = self.call(f"{version}:predict", {"inputs": columns})
        assert status == 200, reply
        outputs = reply["outputs"] if isinstance(reply["outputs"], dict) else {"action": reply["outputs"]}
        return {name: np.array(value) for name, value in outputs.items()}

    def states(self):
        return {int(entry["version"]): entry["state"] for entry in self.call()[1]["model_version_status"]}

    def wait_for(self, states):
        deadline = time.monotonic() + 60
        while self.states() != states:
            assert time.monotonic() < deadline, self.call()
            time.sleep(0.05)


@contextlib.contextmanager
def serving(export_dir):
    server = Server(export_dir, "policy", "127.0.0.1", 0, 2, Limits(body_bytes=2**20, batch=64))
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
def server_process(command):
    with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            yield Client(url)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
