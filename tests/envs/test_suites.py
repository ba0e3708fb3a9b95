import importlib.util

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs import suites
from rl_estimator.envs.factory import make_env
from tests.envs.fakes import first_of, made, step_of
from tests.support import tiny_settings

SUITES = "rl_estimator.envs.suites"
TASKS = "rl_estimator.envs.tasks"
SHIPPED_GAME = {"env.kwargs.game": "Tetris"}  # The one ROM inside ale-py.


def needs(module, reason):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=reason)


MINATAR = needs("minatar", "set-up leaves this extra out; use make test EXTRAS=minatar")
ATARI = needs("ale_py", "set-up leaves the atari extra out on Arm")


def trace(env, seed, steps=60):
    seen = [first_of(env, seed)]
    for number in range(steps):
        step = step_of(env, number % env.spec.actions.count)
        seen.append({**step.observation, "reward": np.float32(step.reward)})
        if step.terminated or step.truncated:
            break
    return [array.tobytes() for arrays in seen for array in arrays.values()]


@pytest.mark.parametrize(
    "env_id, kwargs",
    [
        *(
            pytest.param(f"{SUITES}:MinAtar", {"game": game}, marks=MINATAR)
            for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
        ),
        (f"{SUITES}:popgym", {"task": "RepeatPreviousEasy"}),
        (f"{SUITES}:popgym", {"task": "RepeatFirstEasy"}),
        (f"{SUITES}:popgym", {"task": "CountRecallEasy"}),
        (f"{TASKS}:RepeatToken", {}),
    ],
)
def test_an_episode_follows_from_its_seed_whatever_came_before(env_id, kwargs):
    used = made(env_id, kwargs=kwargs)
    assert len({tuple(trace(used, seed)) for seed in range(4)}) > 1
    assert trace(used, 9) == trace(made(env_id, kwargs=kwargs), 9)


@ATARI
def test_atari_gives_seeded_grey_frames():
    env = make_env(rle.load_config("dqn_atari", SHIPPED_GAME).env)
    frame = first_of(env, 0)["observation"]
    assert (frame.shape, frame.dtype, env.time_limit) == ((84, 84, 1), np.uint8, 27_000)
    assert frame.max() > frame.min()
    assert trace(env, 1, 30) == trace(env, 1, 30) != trace(env, 2, 30)


@ATARI
@pytest.mark.long
def test_the_atari_preset_trains_and_evaluates(tmp_path):
    short = tiny_settings(overrides={**SHIPPED_GAME, "env.num_envs": 1, "env.max_episode_steps": 50})
    run = rle.Experiment(rle.load_config("dqn_atari", short), tmp_path)
    assert run.train()["updates"] > 0
    result = run.evaluate(episodes=1)
    assert result["length_mean"] == 50 and np.isfinite(result["loss"])


@pytest.mark.parametrize(
    "name, kwargs, meant",
    [
        ("MinAtar", {"game": "Breakout"}, "breakout"),
        ("popgym", {"task": "RepeatFirstEsy"}, "RepeatFirstEasy"),
        pytest.param("atari", {"game": "tetris"}, "Tetris", marks=ATARI),
    ],
)
def test_a_misspelt_game_gets_a_suggestion(name, kwargs, meant):
    with pytest.raises(rle.UserError, match=f"Did you mean {meant}"):
        made(f"{SUITES}:{name}", kwargs=kwargs)


def test_the_chain_pays_11_for_going_right_and_little_for_going_left():
    env = made(f"{TASKS}:Chain")
    for action, total in ((1, 11), (0, 0.028)):
        first_of(env, 0)
        steps = [step_of(env, action) for _ in range(29)]
        assert sum(step.reward for step in steps) == pytest.approx(total)
        assert steps[-1].truncated and not steps[-2].truncated and steps[-1].success == bool(action)


def test_repeating_the_token_from_two_steps_ago_always_pays():
    env = made(f"{TASKS}:RepeatToken", kwargs={"delay": 2})
    tokens = [0, 0, int(first_of(env, 0)["observation"])]
    for _ in range(100):
        step = step_of(env, tokens[-3])
        tokens.append(int(step.observation["observation"]))
        assert step.reward == 1
    assert step.truncated


def test_lunar_lander_flies_the_same_without_its_exhaust():
    pytest.importorskip("Box2D")
    plain, cleaned = (
        suites.gym.make("LunarLander-v2"),
        suites.WithoutExhaust(suites.gym.make("LunarLander-v2")),
    )
    for seed in range(3):
        plain.reset(seed=seed), cleaned.reset(seed=seed)
        for action in np.random.default_rng(seed).integers(4, size=200):
            expected, found = plain.step(action), cleaned.step(action)
            np.testing.assert_array_equal(found[0], expected[0])
            assert found[1:3] == expected[1:3]
            if expected[2]:
                break
    assert plain.unwrapped.particles and not cleaned.unwrapped.particles
