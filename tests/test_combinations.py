"""Every pair of features works, through resume and export, or is refused as the manual says."""

import itertools
import random
from copy import copy

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.registries import import_gym
from tests.support import ROOT, cases, checkpoint_values, tiny

gym = import_gym()
spaces = gym.spaces

KINDS = ["epsilon_greedy", "noisy_net", "gaussian", "ornstein_uhlenbeck", "parameter_noise", "policy"]
ALGOS = ["dqn", "ddpg", "td3", "sac", "reinforce", "ppo"]
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "wide": spaces.MultiDiscrete([3] * 7 + [2]),
    "box": spaces.Box(0, 2, (2,)),
    "mixed": spaces.Dict(force=spaces.Box(0, 2, (2,)), tool=spaces.Discrete(3)),
}
AXES = {
    "algo": ALGOS,
    "core": ["none", "lstm", "gru", "gtrxl"],
    "exploration": KINDS,
    "prioritized": [False, True],
    "observation": ["box", "discrete", "dict", "image", "masked", "goals"],
    "actions": list(ACTIONS),
    "num_envs": [1, 3],
    "frame_stack": [1, 2],
    "history": [0, 2],
    "overlap": [False, True],
    "warm_start": [False, True],
    "evaluation": ["none", "validation", "in_turns"],
}
LOG_ACTIONS = {"bc": list(ACTIONS), "iql": list(ACTIONS), "cql": ["discrete", "wide"], "td3_bc": ["box"]}
LOG_AXES = {
    "algo": list(LOG_ACTIONS),
    **{
        name: AXES[name]
        for name in ("core", "observation", "actions", "frame_stack", "history", "warm_start")
    },
    "evaluation": ["none", "validation"],
}


class Shapes(gym.Env):
    """Random observations of the chosen kind, in episodes of random length."""

    def __init__(self, observation, actions, ending=0.07):
        box = spaces.Box(-2, 2, (3,))
        self.observation_space = {
            "box": box,
            "masked": box,
            "discrete": spaces.Discrete(4, start=1),
            "dict": spaces.Dict(a=box, b=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])),
            "image": spaces.Box(0, 255, (5, 6, 2), np.uint8),
            "goals": spaces.Dict(observation=box, achieved_goal=copy(box), desired_goal=copy(box)),
        }[observation]
        self.action_space = ACTIONS[actions]
        self._masked = observation == "masked"
        self._ending = ending
        self._flags = 23 if actions == "wide" else 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self._first = self.observation_space.sample()
        return self._first, self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        action = as_vector(action)
        assert not (self._masked and action[0] == self._forbidden)
        terminated, truncated = self.np_random.random(2) < self._ending
        return self.observation_space.sample(), float(np.sum(action)), terminated, truncated, self._info()

    def _info(self):
        self._forbidden = self.np_random.integers(3)
        return {"action_mask": np.arange(self._flags) != self._forbidden} if self._masked else {}


class Goals(Shapes):
    def step(self, action):
        observation, _, *rest = super().step(action)
        observation["desired_goal"] = goal = self._first["desired_goal"]
        return (observation, self.compute_reward(observation["achieved_goal"], goal, {}), *rest)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(axis=-1)


def make_env(observation, **arguments):
    return (Goals if observation == "goals" else Shapes)(observation, **arguments)


def as_vector(action):
    return np.hstack([action["tool"], action["force"]] if isinstance(action, dict) else [action])


def settings_of(case, folder):
    settings = {
        "env.kwargs": {"observation": case["observation"], "actions": case["actions"]},
        "env.frame_stack": case["frame_stack"],
        "network.core": case["core"],
        "network.history": case["history"],
        "agent.schedule_steps": 200,
        "train.warm_start_from": folder / "earlier" if case["warm_start"] else None,
    }
    if case["evaluation"] != "none":
        settings.update({"eval.every_steps": 50, "eval.env_kwargs": {"ending": 0.2}})
        settings["env.single_instance"] = case["evaluation"] == "in_turns"
    if case["algo"] in LOG_ACTIONS:
        return {**settings, "data.files": [folder / "log.npz"]}
    needs_hindsight = case["observation"] == "goals" and case["algo"] not in ("reinforce", "ppo")
    return {
        **settings,
        "env.num_envs": case["num_envs"],
        "exploration.kind": case["exploration"],
        "exploration.decay_steps": 100,
        "replay.prioritized": case["prioritized"],
        "replay.capacity": 1000 if case["algo"] == "reinforce" else 120,
        "replay.hindsight": needs_hindsight,
        "train.overlap": case["overlap"],
    }


def experiment(case, folder, name, steps):
    length = {"data.updates" if case["algo"] in LOG_ACTIONS else "train.env_steps": steps}
    config = tiny(None, case["algo"], {**settings_of(case, folder), **length})
    return rle.Experiment(config, folder / name, env_fn=make_env)


def record_log(case, folder):
    arguments = {"observation": case["observation"], "actions": case["actions"]}
    settings = {"env.kwargs": arguments, "train.env_steps": 32, "replay.hindsight": False}
    run = rle.Experiment(tiny(None, "sac", settings), folder / "teacher", env_fn=make_env)
    run.train()
    run.evaluate(episodes=20, record=folder / "log.npz")


def documented_table():
    """{(feature, algo): whether it works}"""
    lines = (ROOT / "docs/reference/combinations.md").read_text().splitlines()
    header, _, *rows = [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"
    ]
    return {(row[0], algo): cell == "yes" for row in rows for algo, cell in zip(header[1:], row[1:])}


DOCUMENTED = documented_table()


def is_allowed(case):
    if case["observation"] == "masked" and case["actions"] == "box":
        return False
    if case["algo"] in LOG_ACTIONS:
        return case["actions"] in LOG_ACTIONS[case["algo"]]
    if case["overlap"] and case["exploration"] == "parameter_noise":
        return False
    if case["evaluation"] == "in_turns" and case["num_envs"] > 1:
        return False
    features = [f"exploration.kind={case['exploration']}", f"{case['actions'].capitalize()} actions"]
    features += ["replay.prioritized=true"] * case["prioritized"] + ["train.overlap=true"] * case["overlap"]
    return all(DOCUMENTED[feature, case["algo"]] for feature in features)


def covering_cases(axes):
    """Few cases in which every allowed pair of values meets. Each pair is in many of those drawn."""
    chance = random.Random(0)
    drawn = ({name: chance.choice(values) for name, values in axes.items()} for _ in range(15_000))
    cases = [(case, set(itertools.combinations(case.items(), 2))) for case in drawn if is_allowed(case)]
    missing = set().union(*(pairs for _, pairs in cases))
    while missing:
        case, pairs = max(cases, key=lambda entry: len(entry[1] & missing))
        missing -= pairs
        yield case


def name_of(case):
    return "-".join(str(value) for value in case.values())


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        is_wanted = metafunc.config.option.markexpr != "not long"  # Finding the cases takes seconds.
        cases = [*covering_cases(AXES), *covering_cases(LOG_AXES)] if is_wanted else [{}]
        metafunc.parametrize("case", cases, ids=name_of)


@pytest.mark.long
def test_a_combination_resumes_exactly_and_exports_its_policy(case, tmp_path):
    if case["algo"] in LOG_ACTIONS:
        record_log(case, tmp_path)
    if case["warm_start"]:
        experiment({**case, "warm_start": False}, tmp_path, "earlier", 100).train()
    experiment(case, tmp_path, "whole", 210).train()
    first = experiment(case, tmp_path, "parts", 135).train()
    run = experiment(case, tmp_path, "parts", 210)
    assert 0 < first["updates"] < run.train()["updates"]
    whole, parts = checkpoint_values(tmp_path / "whole"), checkpoint_values(tmp_path / "parts")
    for name in whole:
        np.testing.assert_array_equal(whole[name], parts[name], name)

    assert np.isfinite(run.evaluate(episodes=2)["loss"])
    policies = [run.policy(), rle.load_policy(run.export(tmp_path / "export"))]
    states = [policy.initial_state() for policy in policies]
    env = make_env(case["observation"], actions=case["actions"])
    observation, info = env.reset(seed=5)
    for _ in range(6):
        answers = [policy.act(observation, s, info.get("action_mask")) for policy, s in zip(policies, states)]
        (action, exported_action), states = zip(*answers)
        np.testing.assert_allclose(as_vector(exported_action), as_vector(action), atol=1e-5)
        observation, _, _, _, info = env.step(action)


@pytest.mark.parametrize("algo", cases(quick=["dqn"], long=ALGOS))
def test_the_documented_table_says_what_is_refused(algo, tmp_path):
    usual = "box" if algo in ("ddpg", "td3") else "discrete"
    for (feature, column), works in DOCUMENTED.items():
        if column != algo:
            continue
        arguments, overrides = {"observation": "box", "actions": usual}, {}
        if feature.endswith(" actions"):
            arguments["actions"] = feature.split()[0].lower()
        elif feature == "Action masks":
            arguments["observation"] = "masked"
        else:
            overrides = dict([feature.split("=")])
        try:
            rle.Experiment(tiny(None, algo, {"env.kwargs": arguments, **overrides}), tmp_path, env_fn=Shapes)
            refused = False
        except rle.UserError:
            refused = True
        assert refused != works, feature
