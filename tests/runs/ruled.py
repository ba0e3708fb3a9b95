"""Tasks that pay for doing what a rule does, and their rules."""

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()
spaces = gym.spaces


class Pointer(gym.Env):
    """Each step shows three numbers. Point at the largest that is allowed, or dial 500 + 10 * the first.

    A step pays `pay` for the right choice, less `pay` for each 10 that the dial is off.
    """

    def __init__(self, kind="discrete", pay=1.0):
        self.kind, self.pay = kind, pay
        parts = {"choice": spaces.Discrete(3), "dial": spaces.Box(0, 1000, (1,))}
        self.action_space = {"continuous": parts["dial"], "hybrid": spaces.Dict(parts)}.get(
            kind, parts["choice"]
        )
        mask = {"action_mask": spaces.MultiBinary(3)} if kind == "masked" else {}
        self.observation_space = spaces.Dict(numbers=spaces.Box(-1, 1, (3,)), **mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        if self.kind != "hybrid":
            action = {"dial" if self.kind == "continuous" else "choice": action}
        reward = 0.0
        if "choice" in action:
            assert self.kind != "masked" or self.seen["action_mask"][action["choice"]]
            reward += action["choice"] == largest(self.seen)
        if "dial" in action:
            reward -= abs(action["dial"][0] - dial(self.seen)[0]) / 10
        self.steps += 1
        return self.observe(), self.pay * reward, False, self.steps == 10, {}

    def observe(self):
        self.seen = {"numbers": self.np_random.uniform(-1, 1, 3).astype(np.float32)}
        if self.kind == "masked":
            self.seen["action_mask"] = np.int8(np.arange(3) != self.np_random.integers(3))
        return self.seen


def largest(observation):
    return int(np.argmax(observation["numbers"] + 9 * observation.get("action_mask", 0)))


def dial(observation):
    return 500 + 10 * observation["numbers"][:1]


def both(observation):
    return {"choice": largest(observation), "dial": dial(observation)}


def smallest(observation):
    return int(np.argmin(observation["numbers"]))


def of_the_first_two(observation):
    """Right two times in three."""
    return int(np.argmax(observation["numbers"][:2]))


class Homing:
    """For a Walk. It steers by the sum of the positions so far, so it is wrong if its state is lost."""

    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += observation[0]
        return int(self.total < 0)


class SmoothHoming(Homing):
    def __call__(self, observation):
        super().__call__(observation)
        return np.clip([0.5 - self.total / 4], -1, 1)


class TiresInTraining:
    """Evaluation shows it 20 observations, and training more."""

    calls = 0

    def __call__(self, observation):
        self.calls += 1
        return largest(observation) if self.calls < 34 else 3
