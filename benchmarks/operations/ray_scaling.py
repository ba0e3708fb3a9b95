"""How collecting from a slow environment scales with Ray actors.

usage: python -m benchmarks.operations.ray_scaling [--seconds=8] [--out=FILE]
"""

import argparse
import json
import os
import platform
import tempfile
import time
from pathlib import Path

import rl_estimator as rle
from benchmarks import RESULTS
from rl_estimator.envs.registries import import_gym
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.system.compat import tf

WAIT_SECONDS = 0.005
ROUND = {"train.collect_steps": 128, "train.updates": 64, "train.batch_size": 64, "network.hidden": [64, 64]}


class Waiting(import_gym().Wrapper):
    def step(self, action):
        time.sleep(WAIT_SECONDS)
        return self.env.step(action)


class Window(tf.train.SessionRunHook):
    """Keeps the lines of metrics from when every actor is at work, and ends the run `seconds` later."""

    def __init__(self, folder, actors, seconds):
        self.lines = []
        self._reader, self._actors, self._seconds = MetricsReader(Path(folder)), actors, seconds

    def after_run(self, run_context, run_values):
        self.lines += [line for line in self._reader.read_new() if line["actors"] == self._actors]
        # The first line can still hold the start of an actor, or the compiling of the round.
        if (
            len(self.lines) > 2
            and self.lines[-1]["wall_seconds"] - self.lines[1]["wall_seconds"] >= self._seconds
        ):
            run_context.request_stop()


def measure(actors, seconds):
    settings = {
        **ROUND,
        "env.wrappers": ["benchmarks.operations.ray_scaling:Waiting"],
        "train.env_steps": 10**8,
        "train.warmup_steps": 128,
        "train.log_every_steps": 256,
        "exploration.decay_steps": 1,  # Random steps would skip the network.
        "eval.every_steps": 0,
        "checkpoint.every_steps": 0,
        "distributed.actors": actors,
    }
    with tempfile.TemporaryDirectory() as folder:
        window = Window(folder, actors, seconds)
        rle.Experiment(rle.load_config("dqn_cartpole", settings), folder).train([window])
    first, *rest = window.lines[1:]
    elapsed = rest[-1]["wall_seconds"] - first["wall_seconds"]
    waited = sum(line["seconds_acting"] + line["seconds_environment"] for line in rest)
    return {
        "actors": actors,
        "seconds": round(elapsed, 2),
        "steps_per_second": round((rest[-1]["env_steps"] - first["env_steps"]) / elapsed, 1),
        "learner_waiting_share": round(waited / elapsed, 3),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="The length of each measurement.")
    parser.add_argument("--out", type=Path, default=RESULTS / "ray_scaling.json")
    flags = parser.parse_args()
    runs = [measure(actors, flags.seconds) for actors in (1, 4)]
    results = {
        "machine": {"processor": platform.machine(), "cores": os.cpu_count(), "tensorflow": tf.__version__},
        "round": ROUND,
        "wait_seconds": WAIT_SECONDS,
        "runs": runs,
    }
    text = json.dumps(results, indent=2)
    flags.out.write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
