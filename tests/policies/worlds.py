"""Small environments whose best action changes with the observation, so that a wrong input shows."""

import numpy as np

from rl_estimator.envs.registries import import_gym

gym = import_gym()
spaces = gym.spaces


class Short(gym.Env):
    length = 8

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        self.seen = self.observe()
        return self.seen, {}

    def step(self, action):
        reward = float(self.pay(action))
        self.age += 1
        self.seen = self.observe()
        return self.seen, reward, self.age == self.length, False, {}


class Largest(Short):
    """Name the largest of three numbers near 1,000, as -1, 0 or 1. All of them rise by `drift` a step."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, drift=0.0):
        self.drift, self.level = drift, 1000.0

    def observe(self):
        self.level += self.drift
        return np.float32(self.level + self.np_random.normal(size=3))

    def pay(self, action):
        return action + 1 == self.seen.argmax()


class Steering(Short):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(np.float32([0, -1]), np.float32([10, 3]))

    def observe(self):
        return self.np_random.normal(size=2)

    def pay(self, action):
        return -np.square((action - [5, 1]) / [5, 2] - np.tanh(self.seen)).sum()


class TypedSteering(Steering):
    def __init__(self, dtype):
        self.action_space = spaces.Box(np.array([0, 0], dtype), np.array([10, 3], dtype), dtype=dtype)


class Menu(Short):
    """Every kind of observation at once. The last mask of an episode is all false."""

    observation_space = spaces.Dict(
        action_mask=spaces.MultiBinary(3),
        picture=spaces.Box(0, 255, (6, 8, 3), np.uint8),
        dish=spaces.Discrete(3, start=-1),
        flags=spaces.MultiBinary(2),
        table=spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.Box(-9, 9, (2,), np.int32)]),
    )
    action_space = spaces.Discrete(3, start=-1)

    def observe(self):
        draw = self.np_random.integers
        return {
            "action_mask": np.int8((np.arange(3) != draw(3)) & (self.age < self.length)),
            "picture": draw(256, size=(6, 8, 3), dtype=np.uint8),
            "dish": int(draw(-1, 2)),
            "flags": draw(2, size=2, dtype=np.int8),
            "table": (draw([2, 4]), draw(-9, 10, size=2, dtype=np.int32)),
        }

    def pay(self, action):
        return action == self.seen["dish"]


class Planes(Short):
    """Channels-first planes of flags, and two choices at once."""

    observation_space = spaces.Box(0, 1, (2, 5, 6), bool)
    action_space = spaces.MultiDiscrete([2, 3])

    def observe(self):
        planes = np.zeros((2, 5, 6), bool)
        planes[self.np_random.integers(2)] = self.np_random.random((5, 6)) < 0.8
        return planes

    def pay(self, action):
        return action[0] == self.seen[1].any()


class Cue(Short):
    """The first observation, 1 or 2, says which action pays at step 3. The others are 0."""

    length = 4
    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def observe(self):
        if self.age == 0:
            self.cue = int(self.np_random.integers(2))
        return 0 if self.age else 1 + self.cue

    def pay(self, action):
        return self.age == 3 and action == self.cue


def normalized_torso():
    from rl_estimator.system.compat import tf

    layers = tf.keras.layers
    return tf.keras.Sequential(
        [layers.Dense(16, "tanh", name="embedding"), layers.BatchNormalization(), layers.Dropout(0.1)]
    )
