"""Makes an archive of what users store. Run it at a release, from that release's folder, and keep the result:

python -m tests.released.store tests/released/NAME.zip
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import rl_estimator as rle
from tests.support import tiny

RUNS = {
    "dqn": ("CartPole-v1", {"network.core": "gru", "replay.prioritized": True}),
    "td3": ("Pendulum-v1", {"network.layer_norm": True, "exploration.kind": "ornstein_uhlenbeck"}),
}


def outputs(policy):
    size = policy.description["spaces"]["inputs"][0]["shape"][0]
    found = policy.predict(np.linspace(-1, 1, size), policy.initial_state())
    return {name: np.asarray(value).tolist() for name, value in found.items()}


def main(archive):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for algo, (env, settings) in RUNS.items():
            run = rle.Experiment(tiny(env, algo, settings), f"{algo}/run")
            run.train()
            run.export(f"{algo}/export")
            run.evaluate(episodes=1, record=f"{algo}/episodes.npz")
            logged = run.evaluate(data=f"{algo}/episodes.npz")
            Path(algo, "expected.json").write_text(
                json.dumps({"outputs": outputs(run.policy()), "logged": logged})
            )
        # Their names hold the machine's. A resume writes them anew.
        for events in Path().rglob("events.out.*"):
            events.unlink()
        shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
