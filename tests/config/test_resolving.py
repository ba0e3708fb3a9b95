import numpy as np
import pytest
from rl_estimator.config.algorithms import ALGORITHMS

import rl_estimator as rle
from rl_estimator.config import resolving
from rl_estimator.config.resolving import resolve, resume_with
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
    (CONTINUOUS, {"exploration.kind": "noisy_net"}, "sac cannot explore by noisy_net"),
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
    (DISCRETE, {"network.attention_layers": 65}, "at most 64 layers"),
    (DISCRETE, {"env.num_envs": 1025}, "at most 1024"),
    (DISCRETE, {"eval.num_envs": 1025}, "at most 1024"),
    (DISCRETE, {"train.threads": 257}, "at most 256"),
    (DISCRETE, {"eval.episodes": 1e12}, "at most 1,000,000"),
    (DISCRETE, {"checkpoint.export_best_to": "out", "eval.every_steps": 0}, "needs evaluations"),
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


@pytest.mark.parametrize("spec, settings, message", REFUSED)
def test_refused_combinations(spec, settings, message):
    with pytest.raises(rle.UserError, match=message):
        resolve(rle.load_config(settings), spec)


def test_every_rule_has_a_refused_example():
    def first_broken(spec, settings):
        config = rle.load_config({"agent.algo": "td3" if spec is CONTINUOUS else "dqn"}, settings)
        rules = resolving._rules(config, spec.actions)
        return next(rules.gi_frame.f_lineno for broken, _ in rules if broken)

    rules = resolving._rules(rle.load_config(REINFORCE, ON_LOGS), DISCRETE.actions)  # It meets all of them.
    assert {first_broken(spec, settings) for spec, settings, _ in REFUSED} == {
        rules.gi_frame.f_lineno for _ in rules
    }


@pytest.mark.parametrize("core", ["none", "lstm", "gru", "gtrxl"])
@pytest.mark.parametrize("algo", sorted(ALGORITHMS))
def test_the_defaults_break_no_rule(algo, core):
    config = rle.load_config({"agent.algo": algo, "network.core": core}, ON_LOGS if algo == "bc" else {})
    assert resolve(config, IMAGES if algo in ("dqn", "cql", "reinforce") else CONTINUOUS).agent.algo == algo


def test_the_actions_choose_the_algorithm_and_its_defaults():
    assert resolve(rle.load_config(), DISCRETE).agent.algo == "dqn"
    agent = resolve(rle.load_config(), CONTINUOUS).agent
    assert agent.algo == "sac" and agent.twin_critics


def test_a_changed_copy_keeps_the_defaults_for_images():
    resolved = resolve(rle.load_config(), IMAGES)
    assert resolved.flat() != resolve(rle.load_config(), DISCRETE).flat()
    assert rle.load_config(resolved, {"seed": 1}).flat() == {**resolved.flat(), "seed": 1}


def test_a_longer_run_keeps_its_schedules():
    stored = resolve(rle.load_config({"train.env_steps": 1000}), DISCRETE)
    longer = rle.load_config({"train.env_steps": 9000, "agent.algo": None, "seed": "0"})
    assert resolve(resume_with(stored, longer), DISCRETE).flat() == {**stored.flat(), "train.env_steps": 9000}


def test_a_resume_lists_each_change_that_it_cannot_honour():
    stored = resolve(rle.load_config({"network.hidden": [8]}), DISCRETE)
    with pytest.raises(rle.UserError, match=r"seed: 0 in the run, 1 now\n.*hidden: \[8\] in the run, \[9\]"):
        resume_with(stored, rle.load_config({"network.hidden": 9, "seed": 1, "eval.episodes": 3}))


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


def test_no_choice_is_no_change_to_a_run_of_the_first_defaults():
    stored = resolve(rle.load_config({"defaults_version": 1}), DISCRETE)
    for nothing in (rle.load_config(), rle.load_config({}), rle.Config()):
        assert resume_with(stored, nothing).flat() == stored.flat()


@pytest.mark.parametrize(
    "spec, algo, settings, decay_steps",
    [
        (DISCRETE, "dqn", {}, 4000),
        (IMAGES, "dqn", {}, 2000),
        (CONTINUOUS, "td3", {"agent.target_noise": 0.1}, 10_000),
    ],
)
def test_naming_the_algorithm_that_a_run_gets_anyway_changes_nothing(spec, algo, settings, decay_steps):
    plain, named = (
        resolve(rle.load_config({"train.env_steps": 20_000, **settings, **more}), spec)
        for more in ({}, {"agent.algo": algo})
    )
    assert plain.flat() == named.flat() and plain.exploration.decay_steps == decay_steps
