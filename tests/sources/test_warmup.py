"""Warm-up: what it shows, and that it ends before the graph is built."""

import functools
import signal

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.algorithms.defaults import discount_for, exploration_for, long_discount_for
from rl_estimator.memory.findings import findings
from rl_estimator.sources.exploration import Held
from rl_estimator.system.compat import tf
from tests.envs.fakes import gym, spaces
from tests.memory.filled import filled_replay
from tests.runs.walk import SignalAt, Walk
from tests.runs.walks import checkpoints, everything, experiment
from tests.support import tiny, tiny_settings


def steady(actions):
    return np.random.default_rng(len(actions)).normal(size=len(actions))


def final(actions):
    return steady(actions) + 100 * (np.arange(len(actions)) == len(actions) - 1)


def chosen(lengths, pay, terminated=False, limit=200):
    """The choices, which must be the same in any units."""
    found = [
        findings(
            filled_replay(lengths, terminated, lambda actions, unit=unit: unit * pay(actions)).store, limit
        )
        for unit in (1e-6, 1000)
    ]
    assert found[0] == pytest.approx(found[1], abs=1e-4)
    searching = exploration_for(found[0], warmup_steps=1000, budget=100_000)
    usual = rle.load_config({"train.warmup_steps": 1000, "agent.n_step": 1}).flat()
    changed = {key: value for key, value in searching.items() if value != usual[key]}
    return {**discount_for(found[0]), **long_discount_for(found[0]), **changed}


def test_the_view_is_longer_for_longer_episodes_a_payoff_at_the_end_or_early_endings():
    usual = chosen([200] * 3, steady)
    assert usual == {"agent.discount": 0.975, "agent.long_discount": 0.9975}
    assert chosen([100] * 3, steady, limit=100)["agent.discount"] < usual["agent.discount"]
    assert chosen([200] * 3, final)["agent.discount"] > usual["agent.discount"]
    assert chosen([20, 30] * 9, steady, terminated=True) == {"agent.discount": 0.99}
    assert chosen([200] * 3, steady, terminated=True, limit=None) == usual  # It keeps its own clock.


def test_rare_rewards_stay_rare_under_a_little_noise():
    def rare(actions):
        return np.arange(len(actions)) % 10 == 3

    plain = chosen([60] * 9, lambda actions: 1.0 * rare(actions), limit=60)
    assert chosen([60] * 9, lambda actions: rare(actions) + 1e-3 * steady(actions), limit=60) == plain
    assert plain == {"agent.discount": 0.99}


def test_the_search_shortens_as_rewards_say_more_of_the_state():
    def hold(signal):
        settings = chosen([200] * 3, lambda actions: actions[:, 0] + signal * steady(actions))
        return settings.get("exploration.warmup_hold_steps", 1)

    assert 32 == hold(0) > hold(0.012) > hold(0.02) > hold(0.1) == 1


@pytest.mark.parametrize(
    "pay",
    [
        lambda actions: -np.ones(len(actions)),
        lambda actions: -(actions[:, 0] ** 2),
        lambda actions: -(np.abs(actions[:, 0]) ** 3) - np.exp(actions[:, 1]),
    ],
)
def test_a_reward_that_follows_from_the_action_alone_leads_to_a_longer_search(pay):
    settings = chosen([200] * 3, pay)
    assert settings["train.warmup_steps"] > 1000 and settings["exploration.warmup_hold_steps"] > 1
    assert settings["agent.one_step_from"] == 0.5 and settings["agent.novelty_bonus"]
    assert settings["agent.n_step"] == 3


def test_too_few_steps_or_no_known_length_choose_nothing():
    assert chosen([50] * 3, steady, limit=50) == chosen([20, 30] * 9, steady, True, limit=None) == {}


@pytest.mark.long
@pytest.mark.parametrize("algo, steps_before", [("dqn", 250), ("ppo", 300)])
def test_the_model_fn_is_called_once_the_settings_are_final(tmp_path, algo, steps_before):
    """PPO looks at a probe, whose steps do not count."""
    steps, seen = [], []
    settings = tiny_settings(
        None, algo, {"train.env_steps": 1200, "train.warmup_steps": 250 * (algo == "dqn")}
    )
    parts = rle.EstimatorParts(
        settings, tmp_path, functools.partial(Walk, lambda env, result: steps.append(1))
    )
    before = parts.config.agent.discount

    def model_fn(features, mode, config):
        seen.append((len(steps), parts.config.agent.discount))
        return parts.model_fn(features, None, mode, None, config)

    estimator = tf.estimator.Estimator(model_fn, str(tmp_path))
    with pytest.raises(rle.UserError, match="no checkpoint"):
        estimator.evaluate(parts.eval_input_fn)
    estimator.train(parts.train_input_fn, max_steps=2)
    final = parts.config.agent.discount
    assert seen == [(0, before), (steps_before, final)] and final != before
    assert everything(tmp_path)["counters"]["env_steps"] == (250 if algo == "dqn" else 32)


def fail_at(step):
    def on_step(env, result):
        if env.steps == step:
            raise ZeroDivisionError

    return on_step


@pytest.mark.parametrize(
    "algo, settings",
    [
        ("dqn", {"network.core": "gru", "env.frame_stack": 2, "env.num_envs": 2, "replay.capacity": 400}),
        pytest.param("ddpg", {"exploration.kind": "parameter_noise"}, marks=pytest.mark.long),
        pytest.param("sac", {"train.overlap": True, "network.core": "lstm"}, marks=pytest.mark.long),
    ],
)
def test_a_crash_and_a_signal_inside_it_resume_exactly(tmp_path, algo, settings):
    def train(name, on_step=None):
        experiment(tmp_path / name, settings, algo, on_step=on_step, continuous=algo != "dqn").train()

    envs = settings.get("env.num_envs", 1)
    with pytest.raises(ZeroDivisionError):
        train("run", fail_at(50 // envs))
    assert [path.name for path in checkpoints(tmp_path / "run")] == ["0000000040-1-warmup"]
    with pytest.raises(SystemExit):
        train("run", SignalAt(signal.SIGTERM, 10))
    with pytest.raises(rle.UserError, match="has not ended its warm-up"):
        experiment(tmp_path / "run", settings, algo, continuous=algo != "dqn").policy()
    train("run"), train("twin")
    assert everything(tmp_path / "run") == everything(tmp_path / "twin")


def test_a_fault_in_the_network_shows_before_a_checkpoint_fixes_the_settings(tmp_path):
    with pytest.raises(rle.UserError, match="network.hidden"):
        experiment(tmp_path, {"network.hidden": [1e7, 1e7]}).train()
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.long
def test_warming_up_again_without_replay_never_loses_the_weights(tmp_path):
    settings = {"checkpoint.save_replay": False, "checkpoint.keep": 1, "eval.every_steps": 0}
    experiment(tmp_path, settings).train()
    trained = everything(tmp_path)["variables"]
    with pytest.raises(ZeroDivisionError):
        experiment(tmp_path, {**settings, "train.env_steps": 400}, on_step=fail_at(50)).train()
    saved = everything(tmp_path)
    assert saved["counters"]["env_steps"] == 200 and saved["variables"] == trained


class Desert(gym.Env):
    observation_space = action_space = spaces.Discrete(3)

    def __init__(self, actions):
        self._actions = actions

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self._actions.append(action)
        return action, -1, False, False, {}


def desert(folder, env_steps, actions, overrides=None):
    settings = {
        **tiny().model_dump(exclude_unset=True),
        "env.max_episode_steps": 50,
        "agent.schedule_steps": 12_000,
    }
    del settings["train"]["warmup_steps"]
    config = rle.load_config(
        settings,
        {
            "train.env_steps": env_steps,
            "train.log_every_steps": 50,
            "exploration.decay_steps": 1000,
            **(overrides or {}),
        },
    )
    run = rle.Experiment(config, folder, functools.partial(Desert, actions))
    run.train()
    return run


@pytest.mark.long
def test_a_warm_up_that_shows_nothing_goes_on_with_held_actions_and_resumes_exactly(tmp_path, capsys):
    actions = []
    run = desert(tmp_path / "straight", 1300, actions)
    assert "Chosen from what warm-up showed: train.warmup_steps=1200" in capsys.readouterr().err
    assert run.config.exploration.hold_steps == 16
    assert np.mean(np.diff(actions[:1000]) == 0) < 0.4 and np.mean(np.diff(actions[1000:1200]) == 0) > 0.7
    for env_steps in (900, 1000, 1100, 1300):
        desert(tmp_path / "stopped", env_steps, [])
    assert everything(tmp_path / "stopped") == everything(tmp_path / "straight")


def far_goal(folder, settings):
    """Random actions never reach the flag in so short an episode."""
    task = {"env.id": "MountainCarContinuous-v0", "env.max_episode_steps": 50, "eval.every_steps": 0}
    size = {
        "train.env_steps": 400,
        "agent.schedule_steps": 400,
        "train.warmup_steps": 250,
        "train.updates": 2,
    }
    run = rle.Experiment({**task, **size, **settings}, folder)
    run.train()
    return run.config.agent


@pytest.mark.long
@pytest.mark.parametrize("algo", ["ddpg", "td3"])
def test_longer_returns_from_warm_up_are_as_if_given_and_resume_exactly(tmp_path, algo):
    far_goal(tmp_path / "given", {"agent.algo": algo, "agent.n_step": 3})
    for env_steps in (100, 300, 400):
        agent = far_goal(tmp_path / "chosen", {"agent.algo": algo, "train.env_steps": env_steps})
    assert (agent.n_step, agent.one_step_from) == (3, None)
    assert everything(tmp_path / "chosen")["variables"] == everything(tmp_path / "given")["variables"]


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"agent.algo": "sac"},
        {"agent.algo": "ddpg", "agent.n_step": 1},
        {"agent.algo": "ddpg", "env.id": "Pendulum-v1"},
    ],
)
def test_one_step_returns_stay_for_sac_a_choice_of_the_users_and_rewards_that_show(tmp_path, settings):
    assert far_goal(tmp_path, settings).n_step == 1


@pytest.mark.long
def test_what_the_user_set_is_not_left_to_warm_up(tmp_path):
    config = desert(tmp_path, 1050, [], {"train.warmup_steps": 1000, "exploration.hold_steps": 1}).config
    exploration = config.exploration
    assert (config.train.warmup_steps, exploration.hold_steps, exploration.warmup_hold_steps) == (1000, 1, 32)


@pytest.mark.long
@pytest.mark.parametrize("own, seeks", [({}, True), ({"agent.novelty_bonus": False}, False)])
def test_ppo_seeks_novelty_after_a_probe_that_shows_nothing(tmp_path, own, seeks):
    settings = {"agent.algo": "ppo", "agent.schedule_steps": 12_000, "train.env_steps": 1024}
    run = rle.Experiment({**settings, "env.max_episode_steps": 50, **own}, tmp_path, lambda: Desert([]))
    run.train()
    assert run.config.agent.novelty_bonus == seeks


def test_a_choice_is_held_for_k_steps_with_chance_one_over_root_k():
    held, draws = Held(1, 16, np.random.default_rng(0)), iter(range(10**6))
    lengths = np.bincount([held.take(0, draws.__next__) for _ in range(50_000)])
    assert [np.mean(lengths >= steps) for steps in (1, 4, 16, 17)] == pytest.approx(
        [1, 0.5, 0.25, 0], abs=0.02
    )
    assert lengths.mean() == pytest.approx(held.mean_steps, rel=0.03)
