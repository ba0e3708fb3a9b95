"""With nothing set but the environment and the number of steps, the defaults learn."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs import applied
from rl_estimator.system.randomness import derive_seed
from tests.envs.fakes import gym, spaces


class Quiz(gym.Env):
    """One question an episode. The right answer pays 1."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation, self.answer, info = self.ask(self.np_random)
        return self.observation, info

    def step(self, action):
        return self.observation, action == self.answer, True, False, {}


class Echo(Quiz):
    """The answer is shown, and pays 17,210."""

    observation_space = action_space = spaces.Discrete(2)

    def ask(self, random):
        shown = int(random.integers(2))
        return shown, shown, {}

    def step(self, action):
        return self.observation, 17_210 * (action == self.answer), True, False, {}


class Gauge(Quiz):
    """The answer needs both parts: a reading near 1,000, and a switch that inverts it. Guessing pays 0.5."""

    observation_space = spaces.Dict(
        reading=spaces.Box(0, np.inf, (1,)), panel=spaces.Dict(switch=spaces.Discrete(2))
    )
    action_space = spaces.Discrete(2)

    def ask(self, random):
        reading, switch = random.uniform(990, 1010), random.integers(2)
        return {"reading": reading, "panel": {"switch": switch}}, (reading > 1000) != switch, {}


class Shelves(Quiz):
    """Of five shelves three are open. A pick costs what it lacks against the fullest; guessing, 0.38."""

    observation_space = spaces.Box(0, 1, (5,))
    action_space = spaces.Discrete(5)

    def ask(self, random):
        stock, self.open = random.permutation(5) / 4, random.permutation(5) < 3
        return stock, np.where(self.open, stock, -1).argmax(), {"action_mask": self.open}

    def step(self, action):
        assert self.open[action]
        return self.observation, self.observation[action] - self.observation[self.answer], True, False, {}


class Catch(gym.Env):
    """A paddle must get under a falling ball. Standing still catches one in six."""

    observation_space = spaces.Box(0, 255, (6, 6, 3), np.uint8)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(6, size=2)
        return self.draw(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action, 0), 5)
        return self.draw(), self.row == 5 and self.paddle == self.ball, self.row == 5, False, {}

    def draw(self):
        screen = np.zeros((6, 6, 3), np.uint8)
        screen[self.row, self.ball, 0] = screen[5, self.paddle, 1] = 255
        return screen


@pytest.mark.long
@pytest.mark.parametrize(
    "env_id, env_steps, episodes, at_least",
    [
        (f"{__name__}:Gauge", 3000, 100, 0.9),
        (f"{__name__}:Shelves", 3000, 100, -0.03),
        (f"{__name__}:Catch", 15_000, 200, 0.9),
        # Gym's own bar is 0.70, and the best policy reaches about 0.74.
        ("FrozenLake-v1", 60_000, 500, 0.6),
        # Always sticking loses about 0.18 a hand, and the best policy about 0.05.
        ("Blackjack-v1", 40_000, 4000, -0.11),
    ],
)
def test_the_defaults_learn(tmp_path, env_id, env_steps, episodes, at_least):
    run = rle.Experiment({"env.id": env_id, "train.env_steps": env_steps}, tmp_path)
    run.train()
    score = run.evaluate(episodes=episodes)["return_mean"]
    print(f"{env_id}: {score:.3f}")
    assert score >= at_least


@pytest.mark.long
@pytest.mark.parametrize(
    "env_id, times, plus, env_steps, at_least",
    [
        ("CartPole-v1", 1000, 0, 15_000, 400),
        *(("CartPole-v1", times, 0, 15_000, 400) for times in (10, 100, 1e-6)),
        *(("Pendulum-v1", times, 0, 8000, -200) for times in (100, 1000, 1e-6)),
        ("Pendulum-v1", 1, 100, 8000, -200),
    ],
)
def test_the_defaults_learn_in_any_units(tmp_path, env_id, times, plus, env_steps, at_least):
    wrappers = [{"rl_estimator.envs.tasks:OtherUnits": {"times": times, "plus": plus}}]
    run = rle.Experiment(
        {"env": {"id": env_id, "wrappers": wrappers}, "train.env_steps": env_steps}, tmp_path
    )
    assert run.train()["learned"]
    scores = run.evaluate(episodes=20)
    assert (scores["return_mean"] - plus * scores["length_mean"]) / times >= at_least


def rules_return(env, rule, episodes):
    """On the episodes that `evaluate` plays."""
    total = 0
    for number in range(episodes):
        (observation, _), ended = env.reset(seed=derive_seed(0, "evaluation episode", number)), False
        while not ended:
            observation, reward, _, ended, _ = env.step(rule(observation))
            total += reward
    return total / episodes


@pytest.mark.long
@pytest.mark.parametrize(
    "name, arguments, algo, env_steps, rule, share",
    [
        *(("Battery", {}, algo, 30_000, applied.by_the_clock, 1) for algo in (None, "td3", "ddpg")),
        ("Inventory", {"products": 3}, None, 50_000, applied.base_stock, 0.95),
    ],
)
def test_the_defaults_reach_the_rule_of_an_applied_task(
    tmp_path, name, arguments, algo, env_steps, rule, share
):
    env = {"id": f"rl_estimator.envs.applied:{name}", "kwargs": arguments}
    run = rle.Experiment({"env": env, "agent.algo": algo, "train.env_steps": env_steps}, tmp_path)
    assert run.train()["learned"]
    assert run.evaluate(50)["return_mean"] >= share * rules_return(
        getattr(applied, name)(**arguments), rule, 50
    )
