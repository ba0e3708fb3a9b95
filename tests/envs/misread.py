"""Environments in forms that are easy to misread. No TensorFlow, so that workers start quickly."""

import functools
import time

import numpy as np

from rl_estimator.envs.registries import import_gym


def booking(form="method", library="gym"):
    """Book four of six slots. It raises at a slot that is taken, and offers its mask in the named form."""
    gym = import_gym(library)
    slots = gym.spaces.Box(0, 1, (6,))

    class Booking(gym.Env):
        action_space = gym.spaces.Discrete(6)
        observation_space = slots
        if form.startswith("observation"):
            observation_space = gym.spaces.Dict(action_masks=gym.spaces.MultiBinary(6), slots=slots)

        def reset(self, *, seed=None, options=None):
            self.free = np.ones(6, bool)
            return self.show()

        def step(self, action):
            assert self.free[action] or form == "none", "a forbidden action"
            self.free[action] = False
            observation, info = self.show()
            return observation, 1.0, False, self.free.sum() <= 2, info

        def show(self):
            slots, free = np.float32(self.free), self.free.copy()
            if form == "attribute":
                self.action_mask = free
            if form.startswith("observation"):
                return {"slots": slots, "action_masks": np.int8(free)}, {}
            return slots, {form[5:]: free} if form.startswith("info:") else {}

    class Masker(gym.Wrapper):
        def action_masks(self):
            return self.unwrapped.free

    if form in ("method", "wrapped"):
        Booking.action_masks = lambda self: self.free.tolist()
    if form == "property":
        Booking.valid_action_mask = property(lambda self: self.free)
    wrap = {"wrapped": gym.Wrapper, "wrapper": Masker}.get(form, lambda env: env)
    return wrap(Booking())


def vector_of(make, kind="Sync", library="gym", **arguments):
    makers = [functools.partial(make, library=library, **arguments)] * 2
    return getattr(import_gym(library).vector, f"{kind}VectorEnv")(makers)


def bookings(**arguments):
    return vector_of(booking, **arguments)


def cartpole(library="gym", wrapper=None):
    gym = import_gym(library)
    env = gym.make("CartPole-v1", disable_env_checker=True)
    return getattr(gym.wrappers, wrapper)(env) if wrapper else env


def hanging(library="gym", inside="step"):
    env = cartpole(library)
    setattr(env, inside, lambda *_, **__: time.sleep(120))
    return env


class VecEnv:
    """Has the form of Stable-Baselines3's, around one environment."""

    num_envs = 1

    def __init__(self, env):
        self.envs, self.observation_space, self.action_space = [env], env.observation_space, env.action_space

    def reset(self):
        return self.envs[0].reset()[0][None]

    def step(self, actions):
        observation, reward, terminated, truncated, info = self.envs[0].step(actions[0])
        return observation[None], np.array([reward]), np.array([terminated or truncated]), [info]


class VecNormalize(VecEnv):
    def __init__(self, venv):
        super().__init__(venv)
        self.venv, self.training = venv, True
