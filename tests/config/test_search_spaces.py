import contextlib

import pytest

import rl_estimator as rle
from rl_estimator.config.resolving import ignored_settings, resolve
from rl_estimator.config.search_space import Range, as_plain, default_space, load_space, stored_space
from rl_estimator.envs.factory import make_env
from rl_estimator.runs.tuning.proposals import Proposer
from rl_estimator.runs.tuning.study_folder import Trial


def resolved(settings):
    config = rle.load_config({"env.id": "CartPole-v1", **settings})
    with contextlib.closing(make_env(config.env)) as env:
        return resolve(config.choices(), env.spec)


def read(tmp_path, text, settings=None):
    (tmp_path / "space.yaml").write_text(text)
    return load_space(tmp_path / "space.yaml", resolved(settings or {}))


def test_a_file_gives_ranges_and_choices_in_each_settings_own_type(tmp_path):
    space = read(
        tmp_path,
        "agent:\n  learning_rate: {low: 1e-4, high: 1e-2, log: yes}\n  discount: {low: 0, high: 1}\n"
        "train.updates: {low: 8, high: 1e2}\nnetwork.hidden: [[64], [64, 64]]\nagent.dueling: [on, off]\n",
    )
    assert space == {
        "agent.learning_rate": Range(1e-4, 1e-2, log=True),
        "agent.discount": Range(0.0, 1.0),
        "train.updates": Range(8, 100),
        "network.hidden": [[64], [64, 64]],
        "agent.dueling": [True, False],
    }
    assert space["train.updates"].is_whole and not space["agent.discount"].is_whole
    assert stored_space(as_plain(space)) == space


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "must name settings"),
        ("\nagent.learning_rat: [0.1]", "line 2: .*Did you mean agent.learning_rate"),
        ("agent.learning_rate: 0.1", "Write a list of choices"),
        ("agent.learning_rate: {min: 0.1, max: 1}", "Write a list of choices"),
        ("agent.discount: [0.9, 1.5]", "agent.discount is 1.5"),
        ("agent.discount: [0,9, 0,99]", "comma"),
        ("agent.discount: {low: 0.99, high: 0.9}", "low below high"),
        ("agent.discount: {low: 0, high: 1, log: true}", "log scale"),
        ("agent.loss: {low: huber, high: squared}", "takes numbers"),
        ("network.hidden: [64, 64]", "choice twice"),
        ("agent.n_step: [1]\nagent: {n_step: [2]}", "named twice"),
        ("agent.initial_temperature: [0.1, 0.5]", "dqn .* does not use"),
        ("train.env_steps: [10, 20]", "cannot be searched"),
        ("seed: [1, 2]", "cannot be searched"),
        ("env.kwargs.gravity: [1, 2]", "would change the task"),
    ],
)
def test_a_space_that_could_not_be_meant_is_refused(tmp_path, text, message):
    with pytest.raises(rle.UserError, match=message):
        read(tmp_path, text)


def test_an_argument_of_the_environment_may_vary_once_scoring_has_fixed_it(tmp_path):
    settings = {"env.id": "rl_estimator.envs.applied:Inventory", "eval.env_kwargs": {"holding_cost": 1}}
    assert read(tmp_path, "env.kwargs.holding_cost: [1, 2]", settings) == {"env.kwargs.holding_cost": [1, 2]}


@pytest.mark.parametrize(
    "settings, has, lacks",
    [
        ({}, "exploration.final_epsilon", "agent.target_rate"),
        ({"exploration.kind": "noisy_net"}, "agent.n_step", "exploration.final_epsilon"),
        ({"agent.algo": "reinforce"}, "agent.entropy_bonus", "train.updates"),
        ({"env.id": "Pendulum-v1"}, "agent.initial_temperature", "exploration.noise_scale"),
        (
            {"env.id": "Pendulum-v1", "agent.algo": "td3"},
            "exploration.noise_scale",
            "agent.initial_temperature",
        ),
        ({"env.id": "Pendulum-v1", "agent.algo": "ddpg"}, "exploration.noise_scale", "agent.entropy_bonus"),
        ({"agent.algo": "rl_estimator.model.heads.q:QHead"}, "agent.learning_rate", "agent.n_step"),
    ],
)
def test_each_default_space_proposes_settings_that_its_algorithm_takes_and_reads(settings, has, lacks):
    space, trials = default_space(resolved(settings)), []
    assert {has, "agent.learning_rate", "agent.discount"} <= set(space) and lacks not in space
    for score in range(10):
        changes = Proposer(space, seed=0).propose(trials)
        assert not ignored_settings(changes, resolved({**settings, **changes}))
        trials.append(Trial(changes=changes, values=changes, state="finished", score=score))


def test_later_proposals_gather_where_scores_are_high_and_failures_are_not():
    proposer, trials = Proposer({"agent.discount": Range(0.0, 1.0)}, seed=0), []
    for _ in range(40):
        changes = proposer.propose(trials)
        discount = changes["agent.discount"]
        ending = (
            {"state": "failed"} if discount > 0.5 else {"state": "finished", "score": -abs(discount - 0.3)}
        )
        trials.append(Trial(changes=changes, values=changes, **ending))
    # At random, four of twenty would be this near.
    assert sum(abs(trial.changes["agent.discount"] - 0.3) < 0.1 for trial in trials[20:]) >= 10
