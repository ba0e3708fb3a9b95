"""Hindsight replay in whole runs: when it is on, what it says, and that it learns and resumes."""

import functools
import logging

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.registries import import_gym
from rl_estimator.errors import UserError
from rl_estimator.runs.planning import Planner
from tests.memory import goal_tasks as tasks
from tests.runs.walks import AfterRound, everything
from tests.support import cases, saved_store, tiny

BIT_FLIP = "rl_estimator.envs.applied:BitFlip"


def experiment(folder, task, overrides=None, algo=None):
    return rle.Experiment(tiny(None, algo, overrides), folder, env_fn=task)


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "rl_estimator")
    return lambda: caplog.text


@pytest.mark.parametrize(
    "task, forms, info",
    cases(
        quick=[(tasks.Plane, {"compute_reward": "arrays"}, [])],
        long=[
            (tasks.Unbatched, {"compute_reward": "each", "compute_terminated": "each"}, []),
            (tasks.OnlyBatched, {"compute_reward": "arrays"}, []),
            (tasks.WithEffort, {"compute_reward": "arrays"}, ["effort"]),
            (tasks.WithListOfInfos, {"compute_reward": "dicts"}, ["effort"]),
            (tasks.WithRareInfo, {"compute_reward": "arrays"}, ["bump"]),
        ],
    ),
)
def test_each_way_of_writing_the_reward_is_found_and_passes_the_check(tmp_path, said, task, forms, info):
    goals = Planner(tiny(), tmp_path, task, None).planned.spec.goals
    assert (goals.forms, [part.key for part in goals.info]) == (forms, info)
    experiment(tmp_path, task, {"train.env_steps": 64}).train()
    assert "Hindsight replay is on" in said()


@pytest.mark.parametrize(
    "task, algo, cause",
    cases(
        quick=[(tasks.PaysDouble, None, "does not give what step() paid, in")],
        long=[
            (tasks.IgnoresGoals, None, "gives the same for a goal that is reached"),
            (tasks.ShowsTheWay, None, "observation_observation repeats desired_goal or the way to it"),
            (tasks.ShowsTheDistance, None, "observation_observation repeats desired_goal or the way to it"),
            (tasks.ShowsTheWayInOtherUnits, None, "observation_observation repeats desired_goal"),
            *[
                (functools.partial(tasks.ReadsTheDistance, measure), None, "info['cost'], which follows from")
                for measure in ("distance", "shaped", "progress", "near")
            ],
            (tasks.ReadsText, None, "reads info['note']"),
            (tasks.Unjudged, None, "has no compute_reward"),
            (tasks.Plane, "ppo", "ppo has no replay"),
        ],
    ),
)
def test_what_cannot_be_made_right_is_off_with_a_warning_or_refused(tmp_path, said, task, algo, cause):
    assert experiment(tmp_path / "auto", task, {"train.env_steps": 96}, algo).train()["env_steps"] == 96
    assert said().count("hindsight replay is off") == 1 and cause in said() and "is on" not in said()
    with pytest.raises(UserError) as refusal:
        experiment(tmp_path / "true", task, {"replay.hindsight": True}, algo).train()
    assert cause in str(refusal.value)


@pytest.mark.parametrize("alone", [None, pytest.param(True, marks=pytest.mark.long)])
def test_a_method_that_moves_the_goal_does_not_reach_the_episode(tmp_path, said, alone):
    run = experiment(tmp_path, tasks.MovesItsGoal, {"env.single_instance": alone, "train.collect_steps": 3})
    run.train()
    store = saved_store(run)
    ages, places, goals = (
        store.columns[name][: store.written[0]]
        for name in ("age", "observation_achieved_goal", "observation_desired_goal")
    )
    has_moved = (goals[1:] != goals[:-1]).any(axis=1) & (ages[1:] > 0)
    assert "Hindsight replay is on" in said()
    assert (places[1:] == goals[:-1])[has_moved].all()


@pytest.mark.long
def test_a_run_that_relabelled_with_a_stale_info_is_told_the_way_on(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("rl_estimator.memory.hindsight.Hindsight._check_info", lambda *_, **__: None)
        experiment(tmp_path, tasks.ReadsTheDistance).train()
    longer = {"train.env_steps": 256}
    with pytest.raises(UserError, match="follows from the real goal.*resume with replay.hindsight=false"):
        experiment(tmp_path, tasks.ReadsTheDistance, longer).train()
    run = experiment(tmp_path, tasks.ReadsTheDistance, {**longer, "replay.hindsight": False})
    assert run.train()["env_steps"] == 256


@pytest.mark.long
def test_a_flag_that_warm_up_never_raised_is_checked_once_it_is(tmp_path):
    def run(marks_the_goal, steps):
        task = functools.partial(tasks.RaisesAFlagLate, marks_the_goal)
        return experiment(tmp_path / str(marks_the_goal), task, {"train.env_steps": steps}).train()

    run(True, 96)  # The flag is still watched after a resume.
    with pytest.raises(UserError, match="docked.*follows from the real goal.*replay.hindsight=false"):
        run(True, 960)
    assert run(False, 320)["env_steps"] == 320


def test_true_is_refused_without_goals_and_for_a_run_that_began_without(tmp_path):
    with pytest.raises(UserError, match="no Dict with achieved_goal"):
        rle.Experiment(tiny("CartPole-v1", None, {"replay.hindsight": True}), tmp_path / "plain")
    experiment(tmp_path / "run", tasks.Plane, {"replay.hindsight": False}).train()
    with pytest.raises(UserError, match="began without hindsight"):
        experiment(tmp_path / "run", tasks.Plane, {"replay.hindsight": True})


def test_it_is_off_on_request(tmp_path):
    config = tiny(None, None, {"replay.hindsight": False})
    assert Planner(config, tmp_path, tasks.Plane, None).planned.spec.goals is None


@pytest.mark.long
@pytest.mark.parametrize(
    "overrides",
    [
        {"replay.prioritized": True, "replay.capacity": 100},
        {"network.core": "lstm"},
        {"env.workers": True, "env.num_envs": 2, "env.frame_stack": 2},
    ],
)
def test_a_run_resumes_exactly_and_exports(tmp_path, said, overrides):
    overrides = {**overrides, "eval.every_steps": 70}
    experiment(tmp_path / "whole", tasks.WithRareInfo, overrides).train()
    experiment(tmp_path / "stopped", tasks.WithRareInfo, overrides).train(hooks=[AfterRound(2)])
    run = experiment(tmp_path / "stopped", tasks.WithRareInfo, overrides)
    run.train()
    assert everything(tmp_path / "stopped") == everything(tmp_path / "whole")
    assert said().count("Hindsight replay is on") == 2 and "not exact" not in said()
    run.evaluate(episodes=2, record=tmp_path / "episodes.npz")
    assert np.isfinite(run.evaluate(data=tmp_path / "episodes.npz")["td_error"])
    observation = tasks.Plane().reset(seed=0)[0]
    served = rle.load_policy(run.export(tmp_path / "export"))
    state = served.initial_state()
    assert served.act(observation, state)[0] == run.policy().act(observation, state)[0]


def test_a_vector_environment_is_relabelled(tmp_path, said):
    task = functools.partial(import_gym().vector.SyncVectorEnv, [tasks.Plane] * 2)
    experiment(tmp_path, task).train()
    assert "Hindsight replay is on" in said()


@pytest.mark.long
def test_ray_actors_steps_are_relabelled(tmp_path, said):
    config = tiny("tests.memory.goal_tasks:WithEffort", None, {"distributed.actors": 1})
    assert rle.Experiment(config, tmp_path).train()["updates"] > 0
    assert "Hindsight replay is on" in said()


@pytest.mark.long
@pytest.mark.parametrize("hindsight, least, most", [("auto", 0.95, 1), ("false", 0, 0.1)])
def test_bit_flip_is_solved_with_it_and_not_without(tmp_path, hindsight, least, most):
    settings = {"env.id": BIT_FLIP, "train.env_steps": 20_000, "replay.hindsight": hindsight}
    # One network shared over the bits would solve it without hindsight.
    run = rle.Experiment({**settings, "network.items": []}, tmp_path)
    run.train()
    assert least <= run.evaluate(episodes=100)["success_rate"] <= most
