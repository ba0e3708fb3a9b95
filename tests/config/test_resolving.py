import itertools

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.config.resolving import ignored_settings, resolve, resume_with, undecided_in
from rl_estimator.envs.spaces import describe
from tests.envs.fakes import box, spaces
from tests.support import tiny

DISCRETE = describe(box(2), spaces.Discrete(2), {})
CONTINUOUS = describe(box(2), spaces.Box(-1, 1, (1,)), {})
WIDE = describe(box(2), spaces.MultiBinary(13), {})
MIXED = describe(box(2), spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))]), {})
IMAGES = describe(spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(2), {})
REINFORCE = {"agent.algo": "reinforce"}
ON_LOGS = {"data.files": ["log.npz"]}

REFUSED = [
    (CONTINUOUS, {"agent.algo": "dqn"}, "dqn needs discrete actions"),
    *((DISCRETE, {"agent.algo": algo}, f"{algo} needs continuous") for algo in ("ddpg", "td3")),
    (MIXED, {"agent.algo": "dqn"}, "these are mixed. Use --algo=sac"),
    (WIDE, {"agent.distribution": "c51"}, "over 4,096 combinations"),
    (WIDE, {"agent.value_rescaling": True}, "over 4,096 combinations"),
    (DISCRETE, {"exploration.kind": "gaussian"}, "dqn cannot explore by gaussian"),
    (CONTINUOUS, {"exploration.kind": "gaussian"}, "sac cannot explore by gaussian.*--algo to ddpg or td3"),
    (DISCRETE, {"replay.sampling": "episodes"}, "dqn needs replay.sampling=replay"),
    (DISCRETE, {"agent.head_kwargs": {"size": 1}}, "for a head of your own"),
    (CONTINUOUS, {"agent.algo": "sac", "exploration.kind": "parameter_noise"}, "kind to policy"),
    (CONTINUOUS, {"agent.dueling": True}, "dueling belongs to dqn"),
    (CONTINUOUS, {"agent.munchausen": True}, "munchausen belongs to dqn"),
    (DISCRETE, {**REINFORCE, "agent.distribution": "c51"}, "distribution belongs to dqn"),
    (DISCRETE, {"agent.value_rescaling": True, "agent.distribution": "quantile"}, "value_rescaling"),
    (DISCRETE, {**REINFORCE, "agent.value_rescaling": True}, "value_rescaling"),
    (DISCRETE, {"agent": {"distribution": "c51", "atoms": 1}}, "at least 2 agent.atoms"),
    (DISCRETE, {"agent": {"distribution": "c51", "value_min": 1, "value_max": 1}}, "value_min below"),
    (DISCRETE, {"network": {"core": "gtrxl", "core_size": 9, "attention_heads": 2}}, "a multiple of"),
    (DISCRETE, {"network": {"residual": True, "hidden": [8, 4]}}, "one width"),
    (DISCRETE, {"network.hidden": [1] * 65}, "at most 64 layers"),
    (DISCRETE, {"env.num_envs": 1025}, "at most 1024"),
    (DISCRETE, {"train.threads": 257}, "at most 256"),
    (DISCRETE, {"eval.episodes": 1e12}, "at most 1,000,000"),
    (
        DISCRETE,
        {"checkpoint.export_best_to": "out", "eval.every_steps": 0},
        "export_best_to goes by evaluations",
    ),
    (DISCRETE, {"train.stop_at_return": 1, "eval.every_steps": 0}, "goes by evaluations"),
    (DISCRETE, {"agent.algo": "bc"}, "Give one with --data"),
    (
        DISCRETE,
        {"train.overlap": True, "exploration.kind": "parameter_noise"},
        "the newest weights",
    ),
    (DISCRETE, {**ON_LOGS, "train.overlap": True}, "collects nothing. Leave out train.overlap"),
    (DISCRETE, {**ON_LOGS, **REINFORCE}, "not from logs"),
    (DISCRETE, {**ON_LOGS, "replay.prefill": "a.npz"}, "Give those files as --data"),
    (DISCRETE, {**ON_LOGS, "distributed.actors": 1}, "collects nothing. Leave out distributed.actors"),
    (DISCRETE, {**REINFORCE, "train.overlap": True}, "cannot act on the older weights"),
    (DISCRETE, {**REINFORCE, "replay.prioritized": True}, "cannot use replay.prioritized"),
    (DISCRETE, {**REINFORCE, "replay.prefill": "a.npz"}, "cannot use logged data"),
    (DISCRETE, {**REINFORCE, "train.updates": 2}, "updates must be 1"),
    (DISCRETE, {"agent.algo": "ppo", "agent.n_step": 3}, "raise agent.gae_lambda"),
    (DISCRETE, {**REINFORCE, "train.warmup_steps": 1}, "warmup_steps must be 0"),
    (DISCRETE, {**REINFORCE, "distributed.actors": 1}, "stale weights"),
    (DISCRETE, {**REINFORCE, "train.xla": True}, "XLA would compile each"),
    (DISCRETE, {**REINFORCE, "env.frame_stack": 1e12}, "cannot hold one window"),
    (DISCRETE, {"replay.capacity": 7, "env.num_envs": 2, "agent.n_step": 3}, "Set it to 8 or more"),
    (DISCRETE, {"replay": {"capacity": 40, "sequence_length": 20}, "network.core": "gru"}, "one window"),
]


def resolved(spec, settings=None):
    return resolve(rle.load_config(settings).choices(), spec)


@pytest.mark.parametrize("spec, settings, message", REFUSED)
def test_refused_combinations(spec, settings, message):
    with pytest.raises(rle.UserError, match=message):
        resolved(spec, settings)


def test_no_algorithms_defaults_are_refused_or_unread():
    for algorithm, core in itertools.product(ALGORITHMS.values(), ("none", "lstm", "gtrxl")):
        settings = {
            "agent.algo": algorithm.name,
            "network.core": core,
            **(ON_LOGS if algorithm.is_for_logs else {}),
        }
        config = resolved(CONTINUOUS if "continuous" in algorithm.actions else IMAGES, settings)
        assert not ignored_settings(config.flat(), config), settings


@pytest.mark.parametrize(
    "settings", [{"agent.twin_critics": True}, {"agent.actor_every_updates": 3}, {"agent.target_noise": 0.1}]
)
def test_no_other_setting_chooses_the_algorithm(settings):
    assert resolved(CONTINUOUS, settings).agent.algo == "sac"


@pytest.mark.parametrize("spec, algo", [(DISCRETE, "dqn"), (IMAGES, "dqn"), (CONTINUOUS, "sac")])
def test_naming_the_algorithm_that_a_run_gets_anyway_changes_nothing(spec, algo):
    short = {"train.env_steps": 20_000}
    assert resolved(spec, short).flat() == resolved(spec, {**short, "agent.algo": algo}).flat()


@pytest.mark.parametrize(
    "settings, normalizes",
    [
        ({}, True),
        ({"agent.reward_scale": 5}, False),
        ({"agent.value_min": 0}, False),
        ({"agent.reward_scale": 5, "agent.normalize_rewards": True}, True),
    ],
)
def test_rewards_are_normalised_unless_the_user_has_chosen_units(settings, normalizes):
    assert resolved(DISCRETE, settings).agent.normalize_rewards is normalizes


def test_a_resolved_config_gives_itself_again_and_leaves_the_same_to_warm_up():
    config = resolved(IMAGES, {"exploration.hold_steps": 2})
    assert config.flat() != resolved(DISCRETE, {"exploration.hold_steps": 2}).flat()
    assert rle.load_config(config, {"seed": 1}).flat() == {**config.flat(), "seed": 1}
    again = resolved(IMAGES, config)
    assert again.flat() == config.flat() and undecided_in(again) == undecided_in(config)
    assert "agent.discount" in undecided_in(config) and "exploration.hold_steps" not in undecided_in(config)


def test_a_longer_run_keeps_its_schedules():
    stored = resolved(DISCRETE, {"train.env_steps": 1000}).flat()
    longer = rle.load_config({"train.env_steps": 9000, "agent.algo": None, "seed": "0"}).choices()
    assert resolve(resume_with(stored, longer), DISCRETE).flat() == {**stored, "train.env_steps": 9000}


def test_a_resume_lists_each_change_that_it_cannot_honour():
    stored = resolved(DISCRETE, {"network.hidden": [8]}).flat()
    with pytest.raises(rle.UserError, match=r"seed: 0 in the run, 1 now\n.*hidden: \[8\] in the run, \[9\]"):
        resume_with(stored, rle.load_config({"network.hidden": 9, "seed": 1, "eval.episodes": 3}).choices())


@pytest.mark.parametrize(
    "source, overrides",
    [(None, {"env.id": "CartPole-v1", "defaults_version": 1}), ("configs/version_1/dqn_cartpole.yaml", {})],
)
def test_the_first_defaults_are_refused_for_a_new_run(tmp_path, source, overrides):
    with pytest.raises(rle.UserError, match="only for runs that began with them.*config.yaml as --config"):
        rle.Experiment(rle.load_config(source, overrides), tmp_path)


def test_a_setting_that_is_not_read_gets_a_warning_and_no_refusal(tmp_path, caplog):
    rle.Experiment({"env.id": "Pendulum-v1"}, tmp_path)
    assert not caplog.text
    rle.Experiment({"env.id": "Pendulum-v1", "agent.target_noise": 0.1}, tmp_path)
    assert "sac with exploration.kind=policy does not use agent.target_noise" in caplog.text


@pytest.mark.parametrize(
    "settings, remedy",
    [
        ({"replay.capacity": 1e13}, "replay.capacity"),
        ({"train.batch_size": 1e12}, "train.batch_size"),
        ({"network.hidden": [1e7, 1e7]}, "network.hidden"),
        ({"network.core": "lstm", "network.core_size": 1e7}, "Lower"),
        ({"network.core": "gtrxl", "network.memory_length": 1e12}, "Lower"),
        ({"agent.distribution": "quantile", "agent.atoms": 1e12}, "Lower"),
    ],
)
def test_what_memory_cannot_hold_is_refused_with_an_estimate(tmp_path, settings, remedy):
    with pytest.raises(rle.UserError, match=f"about [\\d,.]+ GB of RAM.*{remedy}"):
        rle.Experiment(tiny("CartPole-v1", overrides=settings), tmp_path).train()
