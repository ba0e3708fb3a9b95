"""What was trained is what is served: every way to run a policy, over whole episodes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.offline.episode_files import read_episodes
from rl_estimator.specs import EnvSpec
from tests.policies.serving.clients import serving
from tests.policies.shipped import QUICK, RUNS, assert_same, column, replay, replay_policy
from tests.support import ROOT, cases, tiny

HERE = Path(__file__).parent
EVERY_RUN = cases(quick=QUICK, long=RUNS)


def output_lines(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("name", EVERY_RUN)
def test_training_evaluation_exports_and_http_agree(shipped, name, tmp_path):
    run = shipped(name)
    experiment = rle.Experiment(None, run.run)
    policy = experiment.policy()
    expected = replay(policy.predict_inputs, policy.state_size, run.live)
    assert len(np.unique(expected["action"], axis=0)) > 1, "One action throughout would prove little."

    live = {key: column(run.live, key) for key in ("action", "next_state") if key in expected}
    assert_same(live, {key: expected[key] for key in live})
    for export_dir in (run.saved_model, run.onnx):
        assert_same(replay_policy(export_dir, run.live), expected)
        with serving(export_dir) as client:
            assert_same(replay(client.predict, policy.state_size, run.live), expected)

    experiment.evaluate(episodes=3, record=tmp_path / "played.npz")
    spec = EnvSpec.from_json(policy.description["spaces"])
    evaluated = [
        [
            {
                "inputs": {key: x[t] for key, x in e.observations.items()},
                "action": spec.actions.to_env(action),
            }
            for t, action in enumerate(e.actions)
        ]
        for e in read_episodes([tmp_path / "played.npz"], spec)
    ]
    actions = replay(policy.predict_inputs, policy.state_size, evaluated)["action"]
    assert_same({"action": column(evaluated, "action")}, {"action": actions})


@pytest.mark.long
@pytest.mark.parametrize("format", ["saved_model", "onnx"])
def test_current_runtimes_agree_with_the_checkpoint(shipped, format, tmp_path):
    python = os.environ.get("RLE_CURRENT_PYTHON")
    if not python:
        pytest.skip("RLE_CURRENT_PYTHON is not set; `make test-long` sets it")
    runs = [shipped(name) for name in RUNS]
    jobs = [
        [str(run.folder / format / "1"), [[step["inputs"] for step in steps] for steps in run.live]]
        for run in runs
    ]
    (tmp_path / "jobs.json").write_text(json.dumps(jobs, default=lambda array: array.tolist()))
    lines = output_lines(python, HERE / "outside_replay.py", format, tmp_path / "jobs.json")
    assert len(lines) == len(runs)
    for run, steps in zip(runs, map(json.loads, lines)):
        assert_same({key: column([steps], key) for key in steps[0]}, replay_policy(run.run, run.live))


@pytest.mark.long
def test_a_process_without_this_package_gets_the_greedy_actions(tmp_path):
    always_random = {"exploration.initial_epsilon": 1, "exploration.final_epsilon": 1}
    runs, arguments = [], []
    for env, algo, settings in (("CartPole-v1", "dqn", always_random), ("Pendulum-v1", "ddpg", {})):
        runs.append(rle.Experiment(tiny(env, algo, settings), tmp_path / algo))
        runs[-1].train()
        arguments += [runs[-1].export(tmp_path / f"{algo}_export"), env]
    lines = output_lines(sys.executable, HERE / "outside_play.py", *arguments)
    assert len(lines) == 2
    for run, played in zip(runs, map(json.loads, lines)):
        expected, _ = run.policy().act(played["observations"])
        np.testing.assert_allclose(played["actions"], expected, rtol=0, atol=1e-5)
        assert played["repeated"] == played["actions"][:1] * 100
        assert not [op for op in played["ops"] if "PyFunc" in op or "Random" in op]


@pytest.mark.long
def test_the_example_plays_an_attention_policy(shipped):
    run, example = shipped("token"), ROOT / "examples" / "play_attention_policy.py"
    lines = output_lines(sys.executable, example, run.onnx, f"--episodes={len(run.live)}", "--length=12")
    returns = []
    for steps in run.live:  # Training's own actor played these, from the example's seeds.
        due = [0, 0, *(step["inputs"]["observation"] for step in steps)]
        returns.append(sum(1 if step["action"] == token else -1 for step, token in zip(steps, due)))
    assert lines == [f"episode {episode}: return {total}" for episode, total in enumerate(returns)]
