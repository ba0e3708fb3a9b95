"""The server over time: its process, its clients' episodes, and changes of version."""

import collections
import concurrent.futures
import logging
import shutil
import socket
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.cli.main import main
from rl_estimator.policies.serving.versions import Versions
from tests.policies.serving.clients import Client, server_process, serving
from tests.policies.worlds import Cue, gym
from tests.support import script_command

WITHOUT_TENSORFLOW = """
import sys
sys.modules.update(tensorflow=None, gym=None)
from rl_estimator.cli.main import main
main()
"""


def publish(export_dir, source, number):
    shutil.copytree(source / "1", export_dir / "copying")
    (export_dir / "copying").rename(export_dir / str(number))


def served(versions):
    versions.refresh()
    return [version.number for version in versions.known if version.policy]


@pytest.mark.long
def test_cartpole_is_played_to_475_through_the_server_process(tmp_path):
    run = rle.Experiment(rle.load_config("dqn_cartpole", {"seed": 0}), tmp_path / "run")
    run.train()
    run.export(tmp_path / "out")
    envs = [gym.make("CartPole-v1") for _ in range(20)]
    playing, total = {env: env.reset(seed=seed)[0] for seed, env in enumerate(envs)}, 0
    with server_process(script_command("serve", f"--export_dir={tmp_path / 'out'}", "--name=pole")) as client:
        assert client.url.endswith("/v1/models/pole")
        while playing:
            actions = client.predict({"observation": list(playing.values())})["action"]
            for env, action in zip(list(playing), actions.tolist()):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += reward
                if terminated or truncated:
                    del playing[env]
    assert total / len(envs) >= 475


@pytest.mark.long
def test_two_interleaved_clients_of_a_recurrent_policy_without_tensorflow(shipped):
    def episode(client, seed):
        env, state = Cue(), np.zeros((1, 34))
        observation, _ = env.reset(seed=seed)
        for _ in range(4):
            outputs = client.predict({"observation": [observation], "state": state})
            observation, reward, *_ = env.step(outputs["action"][0])
            state = outputs["next_state"]
            yield outputs["action"][0], reward, state.tolist()

    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, "serve", f"--export_dir={shipped('cue').onnx}"]
    with server_process(command) as first:
        second = Client(first.url)
        alone = [list(episode(first, 0)), list(episode(second, 1))]
        in_turns = list(zip(episode(first, 0), episode(second, 1)))
    assert in_turns == list(zip(*alone))
    assert sorted(steps[-1][:2] for steps in alone) == [(0, 1.0), (1, 1.0)]  # Opposite cues, both recalled.


@pytest.mark.long
def test_versions_change_under_load_without_a_dropped_request(shipped, tmp_path):
    old, new = shipped("dqn-none"), shipped("reinforce-none")
    inputs, done = {"observation": [[1003, 1000, 1000]]}, threading.Event()

    def ask(url):
        client, answers = Client(url), []
        while not done.wait(0.005):
            answers.append("old" if "q_values" in client.predict(inputs) else "new")
        return [*answers, "old" if "q_values" in client.predict(inputs) else "new"]

    publish(tmp_path, old.saved_model, 1)
    with serving(tmp_path) as client, concurrent.futures.ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask, client.url) for _ in range(3)]
        try:
            (tmp_path / "2").mkdir()
            client.wait_for({2: "END", 1: "AVAILABLE"})
            assert "policy.json" in client.call()[1]["model_version_status"][0]["status"]["error_message"]
            assert client.call("/versions/2:predict", {"inputs": inputs})[0] == 404
            assert "q_values" in client.predict(inputs)
            publish(tmp_path, new.onnx, 3)
            client.wait_for({3: "AVAILABLE", 2: "END", 1: "AVAILABLE"})
            assert client.call("/metadata")[1]["model_spec"]["version"] == "3"
            assert "q_values" in client.predict(inputs, "/versions/1")
            publish(tmp_path, new.saved_model, 10)
            client.wait_for({10: "AVAILABLE", 3: "AVAILABLE", 2: "END", 1: "END"})
        finally:
            done.set()
        for answers in (asker.result() for asker in askers):
            assert list(collections.Counter(answers)) == ["old", "new"]
            assert answers == sorted(answers, reverse=True)


def test_a_slow_copy_is_taken_up_once_whole_and_deleting_rolls_back(shipped, tmp_path, monkeypatch):
    logger = mock.Mock()
    monkeypatch.setattr("rl_estimator.policies.serving.versions.logger", logger)
    export_dir, source = tmp_path / "out", shipped("dqn-none").onnx
    publish(export_dir, source, 1)
    versions = Versions(export_dir, count=1)
    publish(export_dir, source, 2)
    whole = (source / "1" / "model.onnx").read_bytes()
    (export_dir / "2" / "model.onnx").write_bytes(whole[:100])
    assert served(versions) == served(versions) == [1]
    assert logger.warning.call_count == 1
    (export_dir / "2" / "model.onnx").write_bytes(whole)
    assert served(versions) == [2]
    shutil.rmtree(export_dir / "2")
    assert served(versions) == [1]
    shutil.rmtree(export_dir)
    assert served(versions) == [1]
    time.sleep(0.02)  # Past a tick of the file system's clock.
    publish(export_dir, shipped("reinforce-none").onnx, 1)
    assert served(versions) == [1] and "probabilities" in versions.known[0].policy.output_names
    assert "replaced by another policy" in logger.warning.call_args[0][0]


@pytest.mark.long
def test_a_model_that_does_not_fit_its_description_is_not_served(shipped, tmp_path):
    for number in (1, 2):
        publish(tmp_path, shipped("dqn-none").onnx, number)
    shutil.copy(shipped("td3-none").onnx / "1" / "model.onnx", tmp_path / "2")
    assert served(Versions(tmp_path, count=2)) == [1]


def test_the_command_refuses_what_it_cannot_serve(shipped, tmp_path, monkeypatch):
    def error(*flags):
        with pytest.raises(SystemExit) as stop:
            main(["serve", "--port=0", *flags])
        return stop.value.code

    good = f"--export_dir={shipped('dqn-none').onnx}"
    assert "--export_dir is required" in error()
    assert f"{tmp_path} holds no numbered version" in error(f"--export_dir={tmp_path}")
    assert "Give the folder above it" in error(f"{good}/1")
    assert "goes into URLs" in error(good, "--name=a/b")
    assert "65535" in error(good, "--port=70000")
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        taken.listen()
        assert "Change --host or --port" in error(good, f"--port={taken.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in error(good)


def test_a_server_leaves_the_programs_log_handlers_open(tmp_path, cartpole_run):
    rle.Experiment(None, cartpole_run).export(tmp_path / "out")
    handler = logging.FileHandler(tmp_path / "own.log")
    stream = handler.stream
    with serving(tmp_path / "out"):
        assert not stream.closed
    handler.close()
