"""Evaluation plays a batch only where that is quicker, and changes no episode."""

import contextlib
import json
import time

import gym
import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.factory import on_trial
from rl_estimator.envs.failures import Failures
from rl_estimator.envs.simulators import Simulators
from tests.support import tiny


class Plain(gym.Env):
    observation_space = gym.spaces.Box(-100, 100, (1,))
    action_space = gym.spaces.Discrete(2)
    alive = 0

    def __init__(self):
        self.level, self.episodes = np.random.random(), 0
        Plain.alive += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.episodes = 0, self.episodes + 1
        return self.seen(), {}

    def step(self, action):
        self.age += 1
        return self.seen(), self.level, False, self.age == 59, {}

    def seen(self):
        return np.float32([self.np_random.random()])

    def close(self):
        Plain.alive -= 1


class GoesThroughItsDays(Plain):
    def seen(self):
        return np.float32([self.episodes % 11])


class DrawsGlobally(Plain):
    def seen(self):
        return np.float32([np.random.random() if self.age > 50 else 0])


class Slow(Plain):
    def seen(self):
        time.sleep(0.001)
        return super().seen()


class HasFourLicences(Plain):
    def __init__(self):
        if Plain.alive == 4:
            raise RuntimeError("No licence is free.")
        super().__init__()


@pytest.mark.parametrize(
    "make, count", [(Plain, 10), (GoesThroughItsDays, 1), (DrawsGlobally, 1), (Slow, 1), (HasFourLicences, 1)]
)
def test_only_cheap_and_interchangeable_instances_make_a_batch(make, count, monkeypatch):
    monkeypatch.setattr("rl_estimator.envs.simulators._CHEAP_SECONDS_TO_MAKE", 10)  # The machine may be busy.
    config = tiny().env
    with on_trial(config, make) as env:
        spec = env.spec
    with contextlib.closing(Simulators(spec, make, 0, Failures())) as simulators:
        with contextlib.closing(simulators.for_training(config)):
            with simulators.for_evaluation(config, 1, batch=10) as group:
                assert (group.count, Plain.alive) == (count, count + 1)
                assert len({env._env.level for env in group.envs}) == 1
    assert Plain.alive == 0


@pytest.mark.long
def test_a_run_scores_the_same_with_a_batch_as_without(tmp_path, monkeypatch):
    settings = {"train.native": True, "network.core": "gru", "eval.every_steps": 80, "eval.episodes": 5}
    lines, counts, for_evaluation = [], [], Simulators.for_evaluation

    @contextlib.contextmanager
    def counting(*arguments, **options):
        with for_evaluation(*arguments, **options) as group:
            counts.append(group.count)
            yield group

    monkeypatch.setattr(Simulators, "for_evaluation", counting)
    for name, more in (("batch", {}), ("single", {"eval.num_envs": 1})):
        rle.Experiment(tiny("Pendulum-v1", "sac", {**settings, **more}), tmp_path / name).train()
        read = map(json.loads, (tmp_path / name / "metrics.jsonl").read_text().splitlines())
        lines.append([{**x, "time": 0, "wall_seconds": 0} for x in read if x["kind"] == "eval"])
    assert counts == [5, 5, 1, 1] and lines[0] == lines[1]
