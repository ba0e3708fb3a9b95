"""Makes an archive of what users store, and of what the release makes of it. It calls only what is public:

PYTHONPATH=THE_RELEASES_FOLDER python tests/released/store.py THE_RELEASES_FOLDER tests/released/VERSION.zip
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from gym.envs.classic_control import CartPoleEnv, MountainCarEnv, PendulumEnv

import rl_estimator as rle
from rl_estimator.system.compat import tf

PLACEHOLDER = "/ARCHIVE"  # Stands for the archive's own folder, in commands and in stored paths.
PROGRAM = [sys.executable, "-c", "from rl_estimator.cli.main import main; main()"]


def sets(text):
    return [f"--set={assignment}" for assignment in text.split()]


SMALL = sets("network.hidden=[8] train.batch_size=8 train.xla=false checkpoint.keep=1")
ROUNDS = [*SMALL, "--env_steps=160", *sets("train.collect_steps=32 eval.every_steps=80 eval.episodes=2")]
REPLAY = [*ROUNDS, *sets("replay.capacity=2000 train.updates=2")]
WARMED = [*REPLAY, *sets("train.warmup_steps=64")]
JUDGED = [*REPLAY, "--env_steps=320", *sets("train.warmup_steps=256")]  # Long enough for warm-up to choose.
LOGS = [*SMALL, *sets("data.updates=8 train.updates=4")]
SHORT = ["--env_steps=600", *sets("train.updates=2 eval.episodes=1 eval.num_envs=1 replay.capacity=2000")]
CORE = sets("network.before_core=[8] network.core_size=8 replay.sequence_length=4")
CARTPOLE, PENDULUM = ["--env=CartPole-v1"], ["--env=Pendulum-v1", *sets("env.max_episode_steps=50")]
SHOP = sets("data.observation=[stock,forecast] data.reward=profit")
ROW = {"stock": 20, "forecast": 6.5}


class Run(NamedTuple):
    flags: list
    observation: object = None  # For the policy's outputs. None: a vector of the right size.
    stop_after: int = 0  # SIGTERM comes after so many steps of the environment.
    exports: tuple = ()


BOTH = ("saved_model", "onnx")
RUNS = {
    "dqn": Run([*CARTPOLE, *WARMED, *sets("replay.prioritized=true")], exports=BOTH),
    "dqn_gtrxl": Run([*CARTPOLE, *WARMED, *CORE, *sets("network.core=gtrxl network.memory_length=3")]),
    "dqn_frames": Run([*CARTPOLE, *WARMED, *sets("env.frame_stack=3")], exports=BOTH),
    "ddpg": Run([*PENDULUM, *JUDGED, "--algo=ddpg", *sets("exploration.kind=ornstein_uhlenbeck")]),
    "td3_gru": Run([*PENDULUM, *JUDGED, *CORE, "--algo=td3", *sets("network.core=gru")], exports=BOTH),
    "sac_several_envs": Run([*PENDULUM, *JUDGED, *sets("env.num_envs=2")], exports=BOTH),
    "sac_discrete": Run([*CARTPOLE, *WARMED, "--algo=sac"]),
    "ppo": Run([*PENDULUM, *ROUNDS, "--algo=ppo", *sets("env.num_envs=2 train.updates=4")]),
    "reinforce": Run([*CARTPOLE, *ROUNDS, "--algo=reinforce"]),
    "hindsight": Run(
        ["--env=goal_task:Line", *WARMED], {"observation": [1], "achieved_goal": [1], "desired_goal": [-2]}
    ),
    "overlap": Run([*CARTPOLE, *WARMED, *sets("train.overlap=true")]),
    "warm_start": Run([*CARTPOLE, *WARMED, *sets("train.warm_start_from=dqn/run")]),
    "warm_start_in_warmup": Run(
        [*CARTPOLE, *WARMED, *sets("train.warm_start_from=dqn/run eval.every_steps=0")], stop_after=45
    ),
    "sac_in_warmup": Run([*PENDULUM, *JUDGED], stop_after=45),
    # Warm-up shows nothing here, so its choices lengthen it.
    "dqn_in_warmup": Run(
        ["--env=MountainCar-v0", *REPLAY, "--env_steps=1300"]
        + sets("agent.schedule_steps=12000 eval.every_steps=650"),
        stop_after=300,
    ),
    "dqn_lstm_in_warmup": Run(
        ["--env=MountainCar-v0", *JUDGED, *CORE, *sets("network.core=lstm env.max_episode_steps=30")],
        stop_after=45,
    ),
    "ppo_before_a_round": Run(
        [
            *PENDULUM,
            *ROUNDS,
            "--algo=ppo",
            "--env_steps=512",
            *sets("train.collect_steps=256 train.updates=4"),
        ],
        stop_after=45,
    ),
    "first_defaults": Run([*PENDULUM, *JUDGED, *sets("defaults_version=1")]),
    "first_preset": Run(["--config=version_1/dqn_cartpole.yaml", *SHORT, *sets("defaults_version=1")]),
    "td3_by_its_keys": Run([*PENDULUM, *JUDGED, *sets("agent.target_noise=0.1")]),
    "preset": Run(["--config=ddpg_pendulum", *SHORT, *sets("network.hidden=[8] agent.discount=0.9")]),
    "reused_config": Run(["--config=ddpg/run/config.yaml", "--seed=1"]),
    "published": Run([*CARTPOLE, *WARMED, *sets(f"checkpoint.export_best_to={PLACEHOLDER}/published/best")]),
    "cql_episodes": Run(["--data=shop.csv", *LOGS, *SHOP, *sets("data.action=order data.time=day")], ROW),
    "iql_paid_at_the_end": Run(
        ["--data=shop.csv", *LOGS, *SHOP, *sets("data.action=price data.time=day data.reward=settled")], ROW
    ),
    "iql_one_step": Run(["--data=visits.csv", *LOGS, *SHOP, *sets("data.action=price")], ROW),
    "iql_three_prices": Run(["--data=visits.csv", *LOGS, *SHOP, *sets("data.action=list_price")], ROW),
    "bc_labels": Run(
        ["--data=visits.csv", "--algo=bc", *LOGS, *SHOP]
        + sets("data.observation=[stock,region] data.action=offer"),
        {"stock": 20, "region": "north"},
        exports=BOTH,
    ),
    "td3_bc_episode_file": Run(["--data=ddpg/episodes.npz", "--algo=td3_bc", *LOGS]),
}
SEEDS = [*PENDULUM, *JUDGED, "--seeds=1,2"]
STUDY = [*CARTPOLE, *WARMED, "--trials=2", "--finalists=1", "--reruns=2", "--episodes=2", "--parallel=1"]


def outputs(policy, observation=None):
    if observation is None:
        observation = np.linspace(-1, 1, policy.description["spaces"]["inputs"][0]["shape"][0])
    found = policy.predict(observation, policy.initial_state())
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


def relocate(folder, old, new):
    """Rewrites the absolute paths that runs have stored, and the checksums that cover them."""
    for path in (*folder.rglob("*.json"), *folder.rglob("*.yaml")):
        text = path.read_text()
        if old in text:
            text = text.replace(old, new)
            if path.name == "manifest.json":
                manifest = json.loads(text)
                manifest["checksum"] = zlib.crc32(json.dumps(manifest["content"], sort_keys=True).encode())
                text = json.dumps(manifest)
            path.write_text(text)


def write_tables():
    random = np.random.RandomState(0)
    shop = ["episode,day,stock,forecast,order,price,profit,settled"]
    visits = ["stock,forecast,region,offer,price,list_price,profit"]
    for episode, day in itertools.product(range(20), range(4)):
        seen, price = f"{random.randint(40)},{random.uniform(3, 9):.2f}", f"{random.uniform(5, 15):.2f}"
        profit, settled = f"{random.normal(10, 2):.2f}", 20 * random.randint(1, 4) if day == 3 else -1
        shop.append(f"shop{episode},2024-03-0{day + 1},{seen},{random.randint(3)},{price},{profit},{settled}")
        region, offer = random.choice(["north", "south"]), random.choice(["coupon", "gift", "nothing"])
        visits.append(f"{seen},{region},{offer},{price},{random.choice([9.99, 14.99, 19.99])},{profit}")
    Path("shop.csv").write_text("\n".join(shop) + "\n")
    Path("visits.csv").write_text("\n".join(visits) + "\n")


def run_command(arguments, stop_after=0):
    """In this process, which spares TensorFlow's import."""
    from rl_estimator.cli.main import main

    count = itertools.count(1)

    def counted(step):
        def counted_step(env, action):
            if next(count) == stop_after:
                os.kill(os.getpid(), signal.SIGTERM)
            return step(env, action)

        return counted_step

    with contextlib.ExitStack() as stack:
        if stop_after:
            for task in (CartPoleEnv, MountainCarEnv, PendulumEnv):
                stack.enter_context(mock.patch.object(task, "step", counted(task.step)))
            stack.enter_context(contextlib.suppress(SystemExit))
        main(arguments)


def standing(folder, observation=None):
    run = rle.Experiment(None, folder)
    manifest = json.loads(max(Path(folder).glob("checkpoints/*/manifest.json")).read_text())["content"]
    return {
        "settings": run.config.flat(),
        "outputs": outputs(run.policy("latest"), observation),
        **{key: manifest[key] for key in ("env_steps", "updates")},
    }


def start_run(name, case):
    flags = [flag.replace(PLACEHOLDER, os.getcwd()) for flag in case.flags]
    command = ["train", f"--model_dir={name}/run", *flags]
    run_command(command, case.stop_after)
    run, stored = rle.Experiment(None, f"{name}/run"), standing(f"{name}/run", case.observation)
    assert (stored["updates"] == 0 < stored["env_steps"]) if case.stop_after else stored["updates"], name
    for format in case.exports:
        run.export(f"{name}/{format}", "latest", format)
    if run.config.data.files:
        log, further = run.config.data.files[0], sets("data.updates=16")
    else:
        log, further = f"{name}/episodes.npz", [f"--env_steps={run.config.train.env_steps + 128}"]
        run.evaluate(episodes=2, checkpoint="latest", record=log)
    return {
        "command": command,
        "further": [] if case.stop_after else further,
        "observation": case.observation,
        "exports": case.exports,
        "log": log,
        "scores": run.evaluate(data=log, checkpoint="latest"),
        "stored": stored,
    }


def store_studies():
    """One is stopped during its second trial, and its copy is finished."""
    with subprocess.Popen([*PROGRAM, "tune", "--model_dir=unfinished_study", *STUDY]) as process:
        while process.poll() is None and not Path("unfinished_study/trials/1/metrics.jsonl").exists():
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 143
    shutil.copytree("unfinished_study", "finished_study")
    printed = subprocess.check_output([*PROGRAM, "tune", "--model_dir=finished_study", *STUDY, "--json"])
    runs = (path.parent for path in Path("finished_study").rglob("run.json"))
    runs = {str(run.relative_to("finished_study")): standing(run) for run in runs}
    return {"flags": STUDY, "result": json.loads(printed), "runs": runs}


def main(release, archive):
    with tempfile.TemporaryDirectory() as scratch:
        folder, kept = Path(scratch).resolve() / "work", Path(scratch) / "kept"
        shutil.copytree(release / "configs" / "version_1", folder / "version_1", ignore=_other_presets)
        os.chdir(folder)
        write_tables()
        expected = {name: start_run(name, case) for name, case in RUNS.items()}
        run_command(["train", "--model_dir=seeds", *SEEDS])
        expected["studies"] = store_studies()
        _, replay, train = memories("memories")
        replay.add({"x": [1, 2, 3, 4, 5]})
        train(3)
        shutil.copytree(folder, kept)

        for name, case in reversed(list(RUNS.items())):  # A run reads only those before it.
            run_command(expected[name]["command"] + expected[name]["further"])
            expected[name]["resumed"] = standing(f"{name}/run", case.observation)
        expected["published"]["versions"] = len(os.listdir("published/best"))
        expected["published"]["newest"] = outputs(rle.load_policy("published/best"))
        run_command(["train", "--model_dir=seeds", *SEEDS, "--env_steps=384"])
        resumed = {seed: standing(f"seeds/{seed}") for seed in ("seed_1", "seed_2")}
        expected["seeds"] = {"flags": [*SEEDS, "--env_steps=384"], "resumed": resumed}
        (kept / "expected.json").write_text(json.dumps(expected))
        pack(kept, str(folder), archive)


def _other_presets(folder, names):
    return set(names) - {"dqn_cartpole.yaml"}


def pack(folder, made_in, archive):
    # These name the machine or its paths, and nothing is resumed from them.
    for pattern in ("events.out.*", "*.meta", "graph.pbtxt", "train.log", ".lock"):
        for path in list(folder.rglob(pattern)):
            path.unlink()
    relocate(folder, made_in, PLACEHOLDER)
    shutil.make_archive(str(archive.with_suffix("")), "zip", folder)
    private = [made_in, sys.prefix, str(Path(rle.__file__).parent)]
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not any(text.encode() in path.read_bytes() for text in private), f"{path} names this machine."


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
