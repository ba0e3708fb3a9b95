"""Times a served policy on loopback across a change of version, and single calls without HTTP.

The policy is DQN on CartPole with two layers of 64. Its training is brief, which does not affect the timing.
"""

import argparse
import http.client
import itertools
import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Dict, List, Tuple

import numpy as np

import rl_estimator as rle
from benchmarks import RESULTS, ROOT

FORMAT_VERSION = 1
FORMATS = ("saved_model", "onnx")
OBSERVATION = np.float32([0.01, -0.02, 0.03, 0.04])
SETTINGS = {
    "env.id": "CartPole-v1",
    "agent.algo": "dqn",
    "network.hidden": [64, 64],
    "train.env_steps": 1500,
    "train.warmup_steps": 500,
    "train.xla": "false",
    "checkpoint.every_steps": 1000,
    "eval.every_steps": 0,
}


def percentiles(seconds: List[float]) -> Dict[str, float]:
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    return {"median_ms": round(median, 4), "p99_ms": round(slow, 4)}


def single_calls(policy: Any, calls: int) -> Dict[str, float]:
    """`policy.act` on one observation, with its input checks."""
    seconds = []
    for _ in range(100 + calls):
        started = time.perf_counter()
        policy.act(OBSERVATION)
        seconds.append(time.perf_counter() - started)
    return percentiles(seconds[100:])


def load(url: str, export_dir: Path, waiting: Path, requests: int, clients: int) -> Dict[str, Any]:
    """A client sends again as soon as it is answered. A quarter in, `waiting` becomes version 2."""
    address, numbers, lock = urllib.parse.urlsplit(url), itertools.count(), threading.Lock()
    body = json.dumps({"instances": [OBSERVATION.tolist()]}).encode()
    expected = [
        rle.load_policy(path).predict(OBSERVATION)["q_values"].tolist() for path in (export_dir, waiting)
    ]

    def client(_: int) -> List[Tuple[float, int]]:
        """Each request's seconds, and the version whose values came back: 0 for any error."""
        connection, results = http.client.HTTPConnection(address.netloc, timeout=30), []
        while True:
            with lock:
                number = next(numbers)
            if number >= requests:
                return results
            if number == requests // 4:
                waiting.rename(export_dir / "2")
            started = time.perf_counter()
            try:
                connection.request("POST", f"{address.path}:predict", body)
                reply = json.loads(connection.getresponse().read())
                version = 1 + expected.index(reply["predictions"][0]["q_values"])
            except (OSError, http.client.HTTPException, ValueError, KeyError):
                connection.close()
                version = 0
            results.append((time.perf_counter() - started, version))

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        seconds, versions = zip(*itertools.chain.from_iterable(pool.map(client, range(clients))))
    return {
        "requests": len(versions),
        "errors": versions.count(0),
        "answers_by_version": [versions.count(1), versions.count(2)],
        "requests_per_second": round(len(versions) / (time.perf_counter() - started)),
        **percentiles(list(seconds)),
    }


def measure(run: Any, folder: Path, format: str, options: argparse.Namespace) -> Dict[str, Any]:
    export_dir = folder / format
    first = run.export(export_dir, 1000, format)
    waiting = Path(run.export(folder / f"{format}_waiting", "latest", format))
    single = single_calls(rle.load_policy(first), options.calls)
    command = [sys.executable, str(ROOT / "scripts" / "serve.py"), f"--export_dir={export_dir}"]
    with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            if not url:
                sys.exit("The server did not start.")
            served = load(url, export_dir, waiting, options.requests, options.clients)
        finally:
            server.terminate()
    return {"single_call": single, "served": served}


def machine() -> Dict[str, Any]:
    info = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in info if line.startswith("model name")]
    return {
        "processor": names[0] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        **{name: __import__(name).__version__ for name in ("tensorflow", "onnxruntime", "uvicorn")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000, help="for each format")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--calls", type=int, default=5000, help="single calls for each format")
    parser.add_argument("--out", type=Path, default=RESULTS / "serving.json")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = rle.Experiment(rle.load_config(None, SETTINGS), Path(folder, "run"))
        run.train()
        results = {format: measure(run, Path(folder), format, options) for format in FORMATS}
    report = {"format_version": FORMAT_VERSION, "machine": machine(), "clients": options.clients, **results}
    options.out.write_text(json.dumps(report, indent=1) + "\n")
    print(json.dumps(report, indent=1))
    for format, result in results.items():
        if result["served"]["errors"] or not all(result["served"]["answers_by_version"]):
            sys.exit(f"{format}: a request failed, or the run ended before version 2 took over.")


if __name__ == "__main__":
    main()
