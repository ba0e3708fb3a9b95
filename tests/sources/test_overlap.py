"""`train.overlap`. That it resumes exactly is in tests/runs/test_exact_resume.py."""

import itertools
import threading

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.model.acting import GraphActor
from rl_estimator.native.runner import Runner
from rl_estimator.system.compat import tf
from tests.runs.walk import Walk
from tests.runs.walks import everything, experiment, metrics, saved_steps
from tests.support import tiny

OVERLAP = {"train.overlap": True}
SEEN = np.array([1, 2], np.float32)


class Still(Walk):
    """It always shows the same, so an action tells which weights chose it."""

    def __init__(self, taken):
        super().__init__(continuous=True)
        self.taken = taken

    def step(self, action):
        assert threading.current_thread() is threading.main_thread()
        self.taken.append(float(action[0]))
        return super().step(action)

    def _observation(self):
        return SEEN


class BeforeEachRound(tf.train.SessionRunHook):
    def after_create_session(self, session, coord):
        self.actor, self.actions = GraphActor(session), []

    def before_run(self, run_context):
        self.actions.append(float(self.actor.greedy({"observation": SEEN[None]}, [])[0]))


def test_steps_are_taken_on_the_main_thread_by_the_weights_from_before_the_latest_round(tmp_path):
    taken, live = [], BeforeEachRound()
    settings = {"exploration.noise_scale": 0, "train.log_every_steps": 50, "agent.actor_learning_rate": 0.01}
    config = tiny(None, "ddpg", {**OVERLAP, **settings, "network.normalize_observations": False})
    rle.Experiment(config, tmp_path, env_fn=lambda: Still(taken)).train(hooks=[live])
    assert np.abs(np.diff(live.actions)).min() > 1e-3
    assert taken[-96:] == pytest.approx(np.repeat(live.actions[:3], 32), abs=1e-5)


def test_collecting_begins_as_a_compiled_round_leaves_python(tmp_path, monkeypatch):
    stepped, seen, rounds, run = threading.Event(), [], itertools.count(1), Runner.run

    def run_and_watch(runner, count, arrays):
        is_acting = threading.current_thread() is threading.main_thread()
        if is_acting or next(rounds) != 2:  # Nothing is collected during the first round.
            return run(runner, count, arrays)
        stepped.clear()
        seen.append(stepped.wait(0.2))
        results = run(runner, count, arrays)
        seen.append(stepped.wait(10))
        return results

    monkeypatch.setattr(Runner, "run", run_and_watch)
    quiet = {"train.log_every_steps": 1000, "eval.every_steps": 0, "checkpoint.every_steps": 0}
    settings = {**OVERLAP, **quiet, "train.native": True}
    experiment(tmp_path, settings, on_step=lambda env, result: stepped.set()).train()
    assert seen == [False, True]


@pytest.mark.long
def test_where_collecting_pauses_makes_no_difference(tmp_path, twin):
    # In the second run a pause is due after every round, so nothing is collected during one.
    for name, period in (("seldom", 1000), ("always", 32)):
        experiment(tmp_path / name, {**OVERLAP, "train.log_every_steps": period}).train()
    seldom, always = everything(tmp_path / "seldom"), everything(tmp_path / "always")
    assert seldom["variables"] == always["variables"] != twin["variables"]
    assert seldom["replay"] == always["replay"]


def test_an_error_during_a_round_is_raised_whole_and_commits_nothing(tmp_path):
    def fail(env, result):
        if env.steps == 98:
            raise KeyError("no licence")

    with pytest.raises(KeyError, match="no licence"):
        experiment(tmp_path, OVERLAP, on_step=fail).train()
    assert saved_steps(tmp_path)[-1] == 80
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("learner")]


@pytest.mark.parametrize(
    "algo, more", [("ppo", {}), ("reinforce", {}), ("dqn", {"exploration.kind": "parameter_noise"})]
)
def test_what_needs_the_newest_weights_is_refused(tmp_path, algo, more):
    with pytest.raises(rle.UserError, match="train.overlap"):
        rle.Experiment(tiny("CartPole-v1", algo, {**OVERLAP, **more}), tmp_path)


@pytest.mark.long
def test_evaluations_fall_where_they_are_due(tmp_path):
    quiet = {"train.log_every_steps": 1000, "checkpoint.every_steps": 0}
    experiment(tmp_path, {**OVERLAP, **quiet}).train()
    assert [line["env_steps"] for line in metrics(tmp_path, "eval")] == [70, 140, 160]
