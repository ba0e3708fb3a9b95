"""Each algorithm learns a tiny task, through a stop and a resume, and its export acts as it does."""

import functools

import numpy as np
import pytest

import rl_estimator as rle
from tests.algorithms.tasks import Switches, Throw
from tests.support import cases

DISCOUNT = 0.8
BEST_RETURN = Throw.PRIZE - Throw.COST  # 1.75. A throw that ignores the target earns at most 1.
BEST_VALUE = DISCOUNT ** (Throw.STEPS - 1) * Throw.PRIZE - Throw.COST

SHARED = {
    "agent.discount": DISCOUNT,
    "network.hidden": [32, 32],
    "train.xla": False,
    "train.log_every_steps": 100,
    "eval.every_steps": 0,
}
# Two-step returns leave the throw's value to bootstrapping.
REPLAY = {
    "agent.n_step": 2,
    "train.env_steps": 1200,
    "train.warmup_steps": 400,
    "train.batch_size": 64,
    "train.collect_steps": 40,
    "train.updates": 40,
}
ACTOR_CRITIC = {**REPLAY, "agent.target_rate": 0.1}
ON_POLICY = {"train.env_steps": 3000, "train.collect_steps": 100}
LOGS = {"data.updates": 800, "train.batch_size": 64}

CASES = {  # The algorithm, whether actions are continuous, and the settings.
    "dqn": ("dqn", False, REPLAY),
    "ddpg": ("ddpg", True, ACTOR_CRITIC),
    "td3": ("td3", True, ACTOR_CRITIC),
    "sac": ("sac", True, ACTOR_CRITIC),
    "sac_discrete": ("sac", False, ACTOR_CRITIC),
    "ppo": (
        "ppo",
        True,
        {**ON_POLICY, "train.batch_size": 50, "agent.gae_lambda": 0.5, "agent.learning_rate": 0.003},
    ),
    "reinforce": ("reinforce", False, {**ON_POLICY, "train.env_steps": 5000}),
    "bc": ("bc", False, {**LOGS, "data.updates": 400}),
    "cql": ("cql", False, LOGS),
    "iql": ("iql", True, {**LOGS, "agent.target_rate": 0.1}),
    "td3_bc": ("td3_bc", True, {**LOGS, "agent.target_rate": 0.1}),
}


def write_log(path, continuous, skill):
    """That share of the throws is aimed, and all other actions are random."""
    env, random, rows = Throw(continuous), np.random.RandomState(0), []
    for episode in range(200):
        observation, _ = env.reset(seed=episode)
        for _ in range(Throw.STEPS):
            action = random.uniform(-1, 1) if continuous else random.randint(2)
            if random.rand() < skill:
                action = env.target if continuous else int(env.target > 0)
            following, reward, terminated, _, _ = env.step(action)
            rows.append([episode, *observation, action, reward, terminated])
            observation = following
    columns = [f"x{index}" for index in range(len(observation))]
    header = ",".join(["episode", *columns, "action", "reward", "done"])
    np.savetxt(path, rows, "%.6g", ",", header=header, comments="")
    return {
        "data.files": [path],
        "data.observation": columns,
        "data.action": "action",
        "data.terminated": "done",
    }


def train_with_a_stop(settings, folder, env_fn):
    """The stop comes so late that a resume which lost anything could not learn it again."""
    total = settings.get("data.updates") or settings["train.env_steps"]
    first = rle.Experiment(settings, folder, env_fn).train(
        callback=lambda line: line["env_steps"] >= total - 100
    )
    run = rle.Experiment(None, folder, env_fn)
    last = run.train()
    assert 0 < first["updates"] < last["updates"] and last["env_steps"] == total
    return run


def play(policy, env, **reset):
    """The episode's rewards, and the policy's outputs at each step."""
    (observation, _), rewards, outputs, is_over = env.reset(**reset), [], [], False
    while not is_over:
        outputs.append(policy.predict(observation))
        observation, reward, terminated, truncated, _ = env.step(outputs[-1]["action"])
        rewards.append(reward)
        is_over = terminated or truncated
    return rewards, outputs


def play_export(run, folder, env, resets):
    """Checks that the checkpoint does the same."""
    checkpoint, export = run.policy("latest"), rle.load_policy(run.export(folder, "latest"))
    episodes = [play(export, env, **reset) for reset in resets]
    for reset, (_, outputs) in zip(resets, episodes):
        expected = play(checkpoint, env, **reset)[1]
        np.testing.assert_allclose(*([step["action"] for step in o] for o in (outputs, expected)), atol=1e-4)
    return episodes


def learn_to_throw(name, folder, changes):
    algo, continuous, settings = CASES[name]
    settings, env_fn = (
        {**SHARED, **settings, "agent.algo": algo, **changes},
        functools.partial(Throw, continuous),
    )
    if "data.updates" in settings:  # Only cloning is shown what to do.
        settings.update(write_log(folder / "log.csv", continuous, skill=0.6 if algo == "bc" else 0))
        env_fn = None
    run = train_with_a_stop(settings, folder / "run", env_fn)
    resets = [{"options": {"target": target}} for target in (-0.5, 0.5)]
    return play_export(run, folder / "export", Throw(continuous), resets)


def learn_the_switches(folder, changes):
    settings = {
        **SHARED,
        "agent.algo": "dqn",
        "network.hidden": [128],
        "network.items": [],  # One network for all switches needs no hindsight.
        "agent.learning_rate": 0.005,
        "train.env_steps": 4000,
        "train.collect_steps": 100,
        "train.updates": 100,
        **changes,
    }
    run = train_with_a_stop(settings, folder / "run", Switches)
    return play_export(run, folder / "export", Switches(), [{"seed": seed} for seed in range(40)])


@pytest.mark.parametrize("name", cases(quick=["dqn", "sac", "ppo", "bc", "cql"], long=CASES))
def test_it_learns_to_pay_now_for_a_later_prize(tmp_path, name):
    episodes = learn_to_throw(name, tmp_path, {})
    assert np.mean([sum(rewards) for rewards, _ in episodes]) > BEST_RETURN - 0.55
    if name != "bc":  # It has no values.
        values = [
            steps[0]["value"] if "value" in steps[0] else max(steps[0]["q_values"]) for _, steps in episodes
        ]
        # Those that value the log's or their own random actions come out low.
        assert BEST_VALUE / 4 < np.mean(values) < BEST_VALUE * 1.5


@pytest.mark.long
def test_hindsight_learns_goals_that_chance_does_not_reach(tmp_path):
    assert np.mean([rewards[-1] == 0 for rewards, _ in learn_the_switches(tmp_path, {})]) > 0.6


@pytest.mark.long
def test_those_goals_are_not_learned_without_hindsight(tmp_path):
    episodes = learn_the_switches(tmp_path, {"replay.hindsight": False})
    assert np.mean([rewards[-1] == 0 for rewards, _ in episodes]) < 0.2
