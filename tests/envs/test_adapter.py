import numpy as np
import pytest

from rl_estimator import UserError, load_config
from rl_estimator.envs.adapter import Env
from rl_estimator.envs.factory import make_env
from rl_estimator.envs.registries import import_gym
from rl_estimator.envs.tracker import EnvOptions
from tests.envs.fakes import (
    AddToReward,
    Counter,
    Fixed,
    OldWalk,
    OldWrapper,
    Walk,
    as_lists,
    box,
    collect,
    collector_of,
    first_of,
    gym,
    spaces,
    step_of,
)

BYTES = spaces.Box(0, 255, (2,), np.uint8)


def first_step(env):
    checked = Env(env)
    checked.reset(0)
    return step_of(checked, 0)


def gymnasium_walk():
    gymnasium = import_gym("gymnasium")

    class GymnasiumWalk(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        action_space = gymnasium.spaces.Discrete(2)
        reset, step = Walk.reset, Walk.step

    return GymnasiumWalk()


@pytest.mark.parametrize(
    "make", [OldWalk, lambda: OldWrapper(OldWalk()), gymnasium_walk, lambda: AddToReward(Walk(), 0)]
)
def test_every_style_of_one_task_gives_the_same_replay(make):
    expected = collect(collector_of(Walk()), 300)
    rows = expected[0]
    assert rows["terminated"].any() and ((rows["age"] == 6) & ~rows["terminated"]).any()
    assert as_lists(collect(collector_of(make()), 300)) == as_lists(expected)


def test_termination_wins_over_a_time_out_on_the_same_step():
    assert first_step(Counter(limit=1, ends=1))[2:4] == (True, False)
    env = Env(Counter(ends=1), None, EnvOptions(time_limit=1))
    assert step_of(env, 0)[2:4] == (True, False)


@pytest.mark.parametrize("in_dict", [False, True])
def test_an_array_changed_in_place_is_stored_as_it_was(in_dict):
    array = np.zeros(1, np.float32)

    class InPlace(Fixed):
        def show(self):
            array[0] = self.count
            return self.value

    env = InPlace(spaces.Dict(x=box(1)), {"x": array}) if in_dict else InPlace(box(1), array)
    rows = collect(collector_of(env), 3)[0]
    assert rows["observation_x" if in_dict else "observation"].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "space, value, expected",
    [
        (box(2), np.float64([1, 2]), np.float32([1, 2])),
        (box(2), [1, 2.0], np.float32([1, 2])),
        (box(2), (1, np.float16(2)), np.float32([1, 2])),
        (box(2), np.array([1, 2.0], object), np.float32([1, 2])),
        (box(2), np.float32([[1], [2]]), np.float32([1, 2])),
        (box(2), np.float32([1e30, -3e38]), np.float32([1e30, -3e38])),
        (box(1), 3, np.float32([3])),
        (box(), np.float64(3), np.float32(3)),
        (BYTES, [0.0, 255.0], np.uint8([0, 255])),
        (spaces.Discrete(3), np.uint8(2), np.int64(2)),
        (spaces.Discrete(3), np.array([2.0]), np.int64(2)),
        (spaces.Discrete(3, start=-1), -1, np.int64(-1)),
        (spaces.Discrete(2), True, np.int64(1)),
        (spaces.MultiBinary(2), [True, False], np.int8([1, 0])),
    ],
)
def test_harmless_differences_from_the_declared_space_work(space, value, expected):
    seen = first_step(Fixed(space, value)).observation["observation"]
    assert (seen.dtype, seen.shape, seen.tolist()) == (expected.dtype, expected.shape, expected.tolist())


@pytest.mark.parametrize(
    "space, value, message",
    [
        (BYTES, [1, 0.5], r"observation\[1\] is 0.5, .* uint8"),
        (BYTES, [300, 1], r"observation\[0\] is 300, .* uint8"),
        (BYTES, [1, -1], r"observation\[1\] is -1, .* uint8"),
        (box(2), np.float32([0, np.inf]), r"observation\[1\] is inf"),
        (box(2), np.float32([np.nan, 0]), r"observation\[0\] is nan"),
        (box(1, dtype=np.float64), np.float64([1e300]), "float32's range"),
        (box(2), [1, 2, 3], r"shape \[3\]. It must be \[2\]"),
        (box(2, 3), np.zeros((3, 2)), r"shape \[3, 2\]"),
        (box(2), None, "None, which is not an array"),
        (box(2), [1, [2, 3]], "not an array"),
        (box(1), "3", "not an array"),
        (spaces.Discrete(3), 3, "holds 3, outside its range 0 to 2"),
        (spaces.Discrete(3, start=1), 0, "holds 0, outside its range 1 to 3"),
        (spaces.MultiBinary(2), [0, 2], "holds 2"),
        (spaces.Dict(a=box(1), b=box(1)), {"a": 1}, "no part 'b'"),
        (spaces.Dict(a=BYTES), {"a": [0, 256]}, r"observation_a\[1\] is 256"),
    ],
)
def test_harmful_values_name_the_step_the_field_and_the_value(space, value, message):
    fixed = Fixed(space, space.sample())
    collector = collector_of(fixed)
    collect(collector, 6)
    fixed.value = value
    with pytest.raises(UserError, match=f"at step 7.*{message}.*Correct the environment"):
        collect(collector, 1, since=6)


@pytest.mark.parametrize("reward", [2, np.int8(2), np.float16(2), [2], np.array([2.0]), np.array(2)])
def test_rewards_of_any_numeric_type(reward):
    assert first_step(Counter(reward=reward)).reward == 2.0


@pytest.mark.parametrize("reward", [np.nan, -np.inf, 1e39, 10**400, None, [1, 2], [None], np.ones(2)])
def test_a_reward_must_be_one_finite_number(reward):
    with pytest.raises(UserError, match="At step 1 .* reward is"):
        first_step(Counter(reward=reward))


@pytest.mark.parametrize(
    "result, message",
    [
        (None, "returned None"),
        (([0], 1, False), r"not \(observation"),
        (([0], 1, False, False), "info belongs"),
    ],
)
def test_a_step_result_of_no_known_form_is_refused(result, message):
    env = Counter()
    env.step = lambda action: result
    with pytest.raises(UserError, match=message):
        first_step(env)


@pytest.mark.parametrize("info", [None, "", [], "done"])
def test_info_may_be_missing(info):
    env = Counter()
    env.step = lambda action: ([0], 1, True, info)
    assert first_step(env).terminated


def test_stop_iteration_is_not_taken_for_the_end_of_the_data():
    env = Counter()
    env.step = lambda action: next(iter([]))
    with pytest.raises(RuntimeError, match="StopIteration"):
        first_step(env)


def test_an_old_reset_whose_observation_looks_like_a_pair_with_info():
    env = OldWalk()
    env.observation_space = spaces.Tuple([spaces.Discrete(5), spaces.Dict(a=spaces.Discrete(5))])
    env.reset = lambda: (3, {"a": 4})
    assert first_of(Env(env), 0) == {"observation_0": 3, "observation_1_a": 4}


def test_a_mask_is_needed_until_the_episode_ends():
    def step_with(info, **rest):
        fixed = Fixed(info={"action_mask": [1, 0]}, **rest)
        env = Env(fixed)
        fixed.info = info
        return step_of(env, 0).observation["action_mask"].tolist()

    assert step_with({"action_mask": np.int8([0, 1])}) == [False, True]
    assert step_with({"action_mask": [0, 0]}, ends=1) == [False, False]
    assert step_with({}, limit=1) == [True, True]
    with pytest.raises(UserError, match="allows no action"):
        step_with({"action_mask": [0, 0]})
    with pytest.raises(UserError, match="action_mask is missing"):
        step_with({})


def test_a_mask_that_reset_did_not_give_is_not_ignored():
    fixed = Fixed()
    env = Env(fixed)
    fixed.info = {"action_mask": [1, 0]}
    with pytest.raises(UserError, match="must come with both"):
        step_of(env, 0)


def test_the_time_limit_is_the_one_that_really_applies():
    def cartpole():
        return gym.make("CartPole-v1", disable_env_checker=True)

    holder = Counter()
    holder.env = cartpole()
    assert Env(cartpole()).time_limit == 500
    assert Env(cartpole(), None, EnvOptions(time_limit=900)).time_limit == 500
    assert Env(cartpole().unwrapped).time_limit is None
    assert Env(holder).time_limit is None
    assert Env(AddToReward(gym.wrappers.TimeLimit(Counter(), 20_000))).time_limit == 20_000


def test_one_object_cannot_be_two_environments():
    shared = Counter()
    training = Env(shared)
    with pytest.raises(UserError, match="the same Counter twice"):
        Env(AddToReward(shared))
    training.close()
    first_of(Env(shared), 0)


@pytest.mark.parametrize(
    "info, success",
    [
        ({"success": np.True_}, True),
        ({"success": 0.0}, False),
        ({"success": True, "is_success": False}, False),
        ({"success": np.ones(2)}, None),
        ({"success": "no"}, None),
    ],
)
def test_success_has_two_names(info, success):
    env = Env(Fixed(info=info))
    first_of(env, 0)
    assert step_of(env, 0).success is success


def test_each_reset_gets_the_options_afresh():
    class Starts(Counter):
        def reset(self, *, seed=None, options=None):
            return np.float32([options["starts"].pop()]), {}

    config = load_config({"env.reset_options.starts": [4, 5]})
    env = make_env(config.env, Starts)
    assert [first_of(env, seed)["observation"][0] for seed in (0, 1)] == [5, 5]
    with pytest.raises(UserError, match="OldWalk.* takes no options.* env.reset_options"):
        make_env(config.env, OldWalk)
