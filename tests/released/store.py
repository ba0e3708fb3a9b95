"""Makes an archive of what users store. It calls only what is public, so any release can run it:

PYTHONPATH=THE_RELEASES_FOLDER python tests/released/store.py tests/released/VERSION.zip
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rl_estimator as rle
from rl_estimator.compat import tf

SMALL = {
    "network": {"hidden": [8], "before_core": [8], "core_size": 8, "memory_length": 3},
    "replay": {"capacity": 2000, "sequence_length": 4, "burn_in": 2},
    "train": {"env_steps": 160, "warmup_steps": 64, "collect_steps": 32, "updates": 2, "batch_size": 8},
    "eval": {"every_steps": 80, "episodes": 2},
}
CARTPOLE, PENDULUM = {"env.id": "CartPole-v1"}, {"env.id": "Pendulum-v1", "env.max_episode_steps": 50}
RUNS = {
    "dqn": {**CARTPOLE, "network.core": "gru", "replay.prioritized": True},
    "td3": {**PENDULUM, "network.layer_norm": True, "exploration.kind": "ornstein_uhlenbeck"},
    "sac": {**PENDULUM, "agent.algo": "sac", "env.num_envs": 2},
    "reinforce": {**CARTPOLE, "agent.algo": "reinforce", "train.warmup_steps": 0, "train.updates": 1},
    "gtrxl": {**CARTPOLE, "network.core": "gtrxl", "agent.reward_scale": 0.1},
}
_SHORT = ["--env_steps=100", "--set=eval.episodes=1", "--set=replay.capacity=2000"]
COMMANDS = {
    "preset": ["--config=ddpg_pendulum", *_SHORT, "--set=agent.discount=0.9"],
    "bare": ["--env=Pendulum-v1", *_SHORT],
    "seeds": ["--config=dqn_cartpole", *_SHORT, "--seeds=1,2"],
}
_VARIANTS = [{}, {"network.core": "gtrxl"}, {"exploration.kind": "parameter_noise"}]
DEFAULTS = [
    *({**task, **variant} for task in (CARTPOLE, PENDULUM) for variant in _VARIANTS),
    *({**PENDULUM, "agent.algo": algo} for algo in ("ddpg", "sac", "reinforce")),
]


def outputs(policy):
    size = policy.description["spaces"]["inputs"][0]["shape"][0]
    found = policy.predict(np.linspace(-1, 1, size), policy.initial_state())
    return {name: np.asarray(value).tolist() for name, value in found.items()}


def memories(folder):
    """An indexed memory that counts its visits, a replay, and a function that trains on both."""
    visits = rle.IndexedMemory({"visits": rle.Field((), "int32")}, 4, folder, name="visits")
    replay = rle.ReplayMemory({"x": rle.Field()}, 4, folder, name="replay")

    def input_fn(mode, config):
        rows = visits.input_fn({"index": np.arange(4)}, batch_size=4)(mode, config)
        return {"rows": rows, "items": replay.input_fn(batch_size=8)(mode, config)}

    def model_fn(features, mode):
        x, step = features["items"]["x"], tf.train.get_global_step().assign_add(1)
        spec = tf.estimator.EstimatorSpec(mode, loss=tf.reduce_mean(x), train_op=step)
        return replay.attach(visits.attach(spec, {"visits": features["rows"]["visits"] + 1}), {"priority": x})

    return (
        visits,
        replay,
        lambda steps: tf.estimator.Estimator(model_fn, str(folder)).train(input_fn, steps=steps),
    )


def store_run(name):
    run = rle.Experiment(rle.load_config(SMALL, RUNS[name]), f"{name}/run")
    run.train()
    run.export(f"{name}/export")
    run.evaluate(episodes=1, record=f"{name}/episodes.npz")
    expected = {"outputs": outputs(run.policy()), "logged": run.evaluate(data=f"{name}/episodes.npz")}
    with tempfile.TemporaryDirectory() as scratch:
        longer = rle.Experiment({"train.env_steps": 224}, shutil.copytree(run.model_dir, f"{scratch}/run"))
        expected.update(updates=longer.train()["updates"], later_outputs=outputs(longer.policy("latest")))
    Path(name, "expected.json").write_text(json.dumps({**expected, "settings": run.config.flat()}))


def main(archive):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in RUNS:
            store_run(name)
        for name, flags in COMMANDS.items():
            program = [sys.executable, "-c", "from rl_estimator.cli.main import main; main()"]
            subprocess.run([*program, "train", f"--model_dir={name}", *flags], check=True)
        defaults = [rle.Experiment(settings, "unused").config.flat() for settings in DEFAULTS]
        Path("defaults.json").write_text(json.dumps(defaults))
        _, replay, train = memories("memories")
        replay.add({"x": [1, 2, 3, 4, 5]})
        train(3)
        # These name the machine or its paths, and nothing is resumed from them.
        for pattern in ("events.out.*", "*.meta", "graph.pbtxt", "train.log"):
            for path in Path().rglob(pattern):
                path.unlink()
        shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
