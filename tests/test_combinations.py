"""Every pair of features works, through resume and export, or is refused as the manual says."""

import itertools
import random

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.registries import import_gym
from tests.support import ROOT, checkpoint_values, tiny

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
    "observation": ["box", "discrete", "dict", "image", "masked"],
    "actions": list(ACTIONS),
    "num_envs": [1, 3],
    "frame_stack": [1, 2],
}


class Shapes(gym.Env):
    """Random observations of the chosen kind, in episodes of random length."""

    def __init__(self, observation, actions):
        box = spaces.Box(-2, 2, (3,))
        self.observation_space = {
            "box": box,
            "masked": box,
            "discrete": spaces.Discrete(4, start=1),
            "dict": spaces.Dict(a=box, b=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])),
            "image": spaces.Box(0, 255, (5, 6, 2), np.uint8),
        }[observation]
        self.action_space = ACTIONS[actions]
        self._masked = observation == "masked"
        self._flags = 23 if actions == "wide" else 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        action = as_vector(action)
        assert not (self._masked and action[0] == self._forbidden)
        terminated, truncated = self.np_random.random(2) < 0.07
        return self.observation_space.sample(), float(np.sum(action)), terminated, truncated, self._info()

    def _info(self):
        self._forbidden = self.np_random.integers(3)
        return {"action_mask": np.arange(self._flags) != self._forbidden} if self._masked else {}


def as_vector(action):
    return np.hstack([action["tool"], action["force"]] if isinstance(action, dict) else [action])


def experiment(case, folder, **more):
    overrides = {
        "env.kwargs": {"observation": case["observation"], "actions": case["actions"]},
        "env.num_envs": case["num_envs"],
        "env.frame_stack": case["frame_stack"],
        "network.core": case["core"],
        "exploration.kind": case["exploration"],
        "exploration.decay_steps": 100,
        "agent.schedule_steps": 200,
        "replay.prioritized": case["prioritized"],
        "replay.capacity": 1000 if case["algo"] == "reinforce" else 120,
        "train.env_steps": 210,
        **more,
    }
    return rle.Experiment(tiny(None, case["algo"], overrides), folder, env_fn=Shapes)


def documented_table():
    """{(feature, algo): whether it works}"""
    lines = (ROOT / "docs/reference/combinations.md").read_text().splitlines()
    header, _, *rows = [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"
    ]
    return {(row[0], algo): cell == "yes" for row in rows for algo, cell in zip(header[1:], row[1:])}


DOCUMENTED = documented_table()


def is_allowed(case):
    features = [f"exploration.kind={case['exploration']}", f"{case['actions'].capitalize()} actions"]
    features += ["replay.prioritized=true"] * case["prioritized"]
    masks_a_box = case["observation"] == "masked" and case["actions"] == "box"
    return all(DOCUMENTED[feature, case["algo"]] for feature in features) and not masks_a_box


def covering_cases():
    """Few cases in which every allowed pair of values meets."""
    cases = [dict(zip(AXES, values)) for values in itertools.product(*AXES.values())]
    cases = [(case, set(itertools.combinations(case.items(), 2))) for case in cases if is_allowed(case)]
    random.Random(0).shuffle(cases)
    missing = set().union(*(pairs for _, pairs in cases))
    while missing:
        case, pairs = max(cases, key=lambda entry: len(entry[1] & missing))
        missing -= pairs
        yield case


def name_of(case):
    return "-".join(str(value) for value in case.values())


QUICK_CASES = 1  # The first cover the most pairs.
CASES = [
    pytest.param(case, id=name_of(case), marks=[pytest.mark.long] * (index >= QUICK_CASES))
    for index, case in enumerate(covering_cases())
]


@pytest.mark.parametrize("case", CASES)
def test_a_combination_resumes_exactly_and_exports_its_policy(case, tmp_path):
    experiment(case, tmp_path / "whole").train()
    first = experiment(case, tmp_path / "parts", **{"train.env_steps": 135}).train()
    run = experiment(case, tmp_path / "parts")
    assert 0 < first["updates"] < run.train()["updates"]
    whole, parts = checkpoint_values(tmp_path / "whole"), checkpoint_values(tmp_path / "parts")
    for name in whole:
        np.testing.assert_array_equal(whole[name], parts[name], name)

    assert np.isfinite(run.evaluate(episodes=2)["loss"])
    policies = [run.policy(), rle.load_policy(run.export(tmp_path / "export"))]
    states = [policy.initial_state() for policy in policies]
    env = Shapes(case["observation"], case["actions"])
    observation, info = env.reset(seed=5)
    for _ in range(6):
        answers = [policy.act(observation, s, info.get("action_mask")) for policy, s in zip(policies, states)]
        (action, exported_action), states = zip(*answers)
        np.testing.assert_allclose(as_vector(exported_action), as_vector(action), atol=1e-5)
        observation, _, _, _, info = env.step(action)


@pytest.mark.parametrize("algo", ALGOS)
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
