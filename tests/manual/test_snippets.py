"""Runs each page's snippets in order, in a folder of its own. Outside the tutorial, runs are cut short."""

import contextlib
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.registries import import_gym
from rl_estimator.system.compat import IS_TF1
from tests.manual.pages import DOCS, FENCED, MANUAL, blocks
from tests.policies.serving.clients import server_process
from tests.support import ROOT, run_script, script_command, tiny

pytestmark = pytest.mark.long

LEFT_TO = {
    "environments.md": "tests/envs/test_other_peoples.py",
    "exports.md": "tests/policies/test_c_export.py",
    "experience-memory.md": "tests/examples/test_building_blocks.py",
    "stochastic-nodes.md": "tests/examples/test_building_blocks.py",
    "install.md": "tests/test_packaging.py",
    "results.md": "the benchmarks",
    "metrics.md": "the reader, since TensorBoard never ends",
}
# They would change this machine, or never end.
NOT_RUN = ("pip", "tensorflow_model_server")
PAGES = [page for page in MANUAL if page.name not in LEFT_TO and blocks(page, "sh") + blocks(page, "python")]
SHORT = ["--set=train.env_steps=1200", "--set=eval.episodes=2"]
SHORTENED = {
    "train": SHORT,
    "tune": [*SHORT, "--trials=2", "--finalists=1", "--reruns=2", "--episodes=2"],
    "evaluate": ["--episodes=2"],
}
DEFAULT_ADDRESS = "http://127.0.0.1:8501"  # It may be taken, so the tests serve on a free port.
BUSIER_SHOP = """
from rl_estimator.envs.applied import Inventory

def BusierShop(**_):
    return Inventory(products=3, holding_cost=3)
"""


def write_table(path, seed):
    random = np.random.default_rng(seed)
    rows = [
        f"{shop},2024-03-{day:02},{random.integers(40)},{random.uniform(0, 9):.1f},{random.integers(5)},{day}"
        for shop in range(12)
        for day in range(1, 11)
    ]
    path.write_text("\n".join(["episode,day,stock,forecast,order,profit", *rows]))


def prepare(page, folder):
    """What a page takes for granted."""
    trained = {"deployment.md": "runs/dqn_cartpole", "episodes.md": "runs/teacher"}
    if page.name in trained:
        env = "CartPole-v1" if page.name == "deployment.md" else "MountainCar-v0"
        rle.Experiment(tiny(env), trained[page.name]).train()
    write_table(folder / "log.csv", 0)
    write_table(folder / "later.csv", 1)
    if page.name == "tables.md":
        columns = {"observation": ["stock", "forecast"], "action": "order", "reward": "profit"}
        rle.Experiment({"data": {"files": ["log.csv"], "updates": 100, **columns}}, "runs/a").train()
    (folder / "my_module.py").write_text(BUSIER_SHOP)


class Reader:
    """Does what a page says."""

    def __init__(self, command, servers, is_hurried):
        self._command, self._servers, self._is_hurried = command, servers, is_hurried
        self.names, self.printed, self.replies = {}, [], []

    def follow(self, page):
        text = page.read_text("utf-8")
        for block in FENCED.finditer(text):
            language, code = block.groups()
            saved = re.search(r"Save this as `([\w.]+)`:\s*\Z", text[: block.start()])
            if saved:
                with open(saved[1], "w") as file:
                    file.write(code)
            elif language == "sh":
                for line in code.replace("\\\n", "").splitlines():
                    self._run(*shlex.split(line, comments=True))
            elif (
                language == "python" and "mlflow" not in code and not (IS_TF1 and "saved_model.load" in code)
            ):
                exec(code, self.names)

    def _run(self, program, *arguments):
        if program in NOT_RUN:
            return
        if program == "curl":
            _, body, url = arguments
            status, reply = self._client.call(body=body, path=url[len(DEFAULT_ADDRESS) :])
            assert url.startswith(DEFAULT_ADDRESS) and status == 200, reply
            self.replies.append(reply)
            return
        assert program == "rl-estimator"
        if arguments[0] == "serve":
            self._client = self._servers.enter_context(server_process(script_command(*arguments)))
            return
        shorter = SHORTENED.get(arguments[0], []) if self._is_hurried else []
        if any(argument.startswith("--data") for argument in arguments):
            shorter = ["--set=data.updates=100"] if arguments[0] == "train" else []
        done = self._command(*arguments, *shorter)
        assert not done.error, (arguments, done.err)
        self.printed.append(done.out)


@pytest.fixture
def follow(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(page):
        prepare(page, tmp_path)
        with contextlib.ExitStack() as servers:
            reader = Reader(command, servers, is_hurried=page.name != "tutorial.md")
            reader.follow(page)
        return reader

    yield run
    sys.modules.pop("my_module", None)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in ("tutorial.md", "simulators.md")],
    ids=lambda page: page.name,
)
def test_a_pages_snippets_run(page, follow):
    reader = follow(page)
    assert reader.printed or reader.names


def test_the_command_for_ray_runs(tmp_path):
    """In a process of its own, since starting Ray here breaks pytest's captured output."""
    (line,) = blocks(DOCS / "guides/simulators.md", "sh")
    program, *arguments = shlex.split(line)
    done = run_script(*arguments, *SHORT, cwd=tmp_path)
    assert (program, done.returncode) == ("rl-estimator", 0) and "Trained for" in done.stdout, done.stderr


def test_the_tutorials_policy_beats_the_rule_and_is_served(follow):
    reader = follow(DOCS / "tutorial.md")
    assert reader.names["level"] == reader.replies[0]["predictions"][0]["action"] == 3
    scores = rle.Experiment(None, "runs/room").evaluate()
    assert scores["gain_ci95"][0] > 0
    # The room is warmed before power gets dear, and then left to cool.
    before, during = (reader.names["policy"].act([20.5, 6, hour])[0] for hour in (15, 17))
    assert before > during


def test_the_stateful_client_plays_as_the_policy_does(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    run = rle.Experiment(tiny("CartPole-v1", "dqn", {"network.core": "lstm"}), tmp_path / "run")
    run.train()
    run.export(tmp_path / "export")
    names, (env, twin) = {}, [import_gym().make("CartPole-v1") for _ in range(2)]
    exec(next(code for code in blocks(DOCS / "guides/deployment.md", "python") if "def play" in code), names)
    for each in (env, twin):
        each.reset(seed=0)
    policy, observation, steps, ended = run.policy(), twin.reset()[0], 0, False
    state = policy.initial_state()
    while not ended:
        action, state = policy.act(observation, state)
        observation, _, *endings, _ = twin.step(action)
        steps, ended = steps + 1, any(endings)
    with server_process(script_command("serve", f"--export_dir={tmp_path / 'export'}")) as client:
        assert names["play"](env, client.url) == steps


def test_the_callback_reaches_a_local_mlflow_store(tmp_path):
    python = os.environ.get("RLE_SIMULATORS_PYTHON")
    if not python:
        pytest.skip("RLE_SIMULATORS_PYTHON is not set; `make test-long` sets it")
    reading = """
run_id = mlflow.last_active_run().info.run_id
print([point.step for point in mlflow.MlflowClient().get_metric_history(run_id, "train/return_mean")])
"""
    program = next(code for code in blocks(DOCS / "reference/api.md", "python") if "mlflow" in code) + reading
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "MLFLOW_DISABLE_TELEMETRY": "true"}
    done = subprocess.run(
        [python, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1:] == ["[1000, 2000, 3000]"], done.stderr
