"""Small goal tasks, with `compute_reward` written in each of the ways that people write it."""

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()


class Plane(gym.Env):
    """Walk to a point of a 7 by 7 grid within 8 steps."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, ends_on_success=True):
        point = gym.spaces.Box(-3, 3, (2,))
        self.observation_space = gym.spaces.Dict(achieved_goal=point, desired_goal=point, observation=point)
        self.ends_on_success = ends_on_success

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.integers(-3, 4, (2, 2)).astype(np.float32)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        self.place = np.clip(self.place + [[1, 0], [-1, 0], [0, 1], [0, -1]][action], -3, 3).astype(
            np.float32
        )
        is_success = bool((self.place == self.goal).all())
        info = {"is_success": is_success, **self.info(action)}
        ends = is_success and self.ends_on_success
        return self.observe(), self.pay(info), ends, self.age == 8, info

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def info(self, action):
        return {}

    def pay(self, info):
        return float(self.compute_reward(self.place, self.goal, info))

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.abs(achieved - desired).sum(axis=-1) > 0)


class Unbatched(Plane):
    """Given a batch, it answers with one number and no complaint."""

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired) > 0)

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) == 0)


class OnlyBatched(Plane):
    def pay(self, info):
        return float(self.compute_reward(self.place[None], self.goal[None], [info])[0])

    def compute_reward(self, achieved, desired, info):
        return -1.0 * ((achieved[:, 0] != desired[:, 0]) | (achieved[:, 1] != desired[:, 1]))

    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


class WithEffort(Plane):
    def info(self, action):
        return {"effort": int(action) / 8, "note": "unread"}

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - info["effort"]


class WithListOfInfos(WithEffort):
    def compute_reward(self, achieved, desired, info):
        effort = info["effort"] if achieved.ndim == 1 else np.array([each["effort"] for each in info])
        return Plane.compute_reward(self, achieved, desired, info) - effort


class WithRareInfo(Plane):
    def info(self, action):
        return {"bump": 0.5} if self.age == 3 else {}

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - info.get("bump", 0)


class PaysDouble(Plane):
    def pay(self, info):
        return 2 * super().pay(info)


class IgnoresGoals(Plane):
    def compute_reward(self, achieved, desired, info):
        return np.float32(info["is_success"]) - 1


class ShowsTheWay(Plane):
    def observe(self):
        return {**super().observe(), "observation": self.goal - self.place}


class ReadsText(WithEffort):
    def compute_reward(self, achieved, desired, info):
        return Plane.compute_reward(self, achieved, desired, info) - (info["note"] == "late")


class Unjudged(Plane):
    compute_reward = None

    def pay(self, info):
        return info["is_success"] - 1.0


class ReadsTheDistance(Plane):
    """Adds a bonus from the goals to a number in `info` that follows from the real goal."""

    def __init__(self, measure="distance"):
        super().__init__()
        self.measure = measure

    def step(self, action):
        self.before = np.linalg.norm(self.goal - self.place)
        return super().step(action)

    def info(self, action):
        distance = np.linalg.norm(self.goal - self.place)
        measures = {
            "distance": distance,
            "shaped": np.exp(-distance) - 0.01 * action,
            "progress": self.before - distance,
            "near": distance < 1.5,
        }
        return {"cost": float(measures[self.measure])}

    def compute_reward(self, achieved, desired, info):
        return 5 * super().compute_reward(achieved, desired, info) - info["cost"]


class ShowsTheDistance(Plane):
    def observe(self):
        return {
            **super().observe(),
            "observation": np.float32([0, np.linalg.norm(self.goal - self.place) / 3]),
        }


class ShowsTheWayInOtherUnits(Plane):
    def observe(self):
        return {**super().observe(), "observation": (self.goal - self.place) / 6 + 0.5}


class MovesItsGoal(Plane):
    """A goal that is reached is replaced, and it is `compute_terminated` that does so."""

    def __init__(self):
        super().__init__(ends_on_success=False)

    def step(self, action):
        _, *rest = super().step(action)
        self.compute_terminated(self.place, self.goal, {})
        return (self.observe(), *rest)

    def compute_terminated(self, achieved, desired, info):
        if np.linalg.norm(achieved - desired) == 0:
            self.goal = self.np_random.integers(-3, 4, 2).astype(np.float32)
        return False


class RaisesAFlagLate(Plane):
    """The reward reads a flag that stays down at first. Then it marks the goal, or else a first step."""

    def __init__(self, marks_the_goal):
        super().__init__(ends_on_success=False)
        self.marks_the_goal, self.steps = marks_the_goal, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.goal + np.float32(0.5 * (self.steps < 100))  # Out of reach at first.
        return self.observe(), {}

    def info(self, action):
        self.steps += 1
        is_late_start = self.age == 1 and self.steps > 120
        return {"docked": float((self.place == self.goal).all() if self.marks_the_goal else is_late_start)}

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) + info["docked"]
