"""Every pair of features works, through resume and export, or is refused as the manual says."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.memory import horizon, recency
from tests.combinations import tasks
from tests.combinations.checks import FORMATS, PATHS, assert_no_fallback, assert_same_runs, exported, stop_at
from tests.combinations.covering import Axes, name_of
from tests.runs.walks import metrics
from tests.support import ROOT, cases, tiny

ALGOS = ["dqn", "ddpg", "td3", "sac", "reinforce", "ppo"]
ON_POLICY = ["reinforce", "ppo"]
OWN_HEAD = "examples.own_head:ExpectedSarsa"
KINDS = ["epsilon_greedy", "noisy_net", "gaussian", "ornstein_uhlenbeck", "parameter_noise", "policy"]
CORES = ["gru", "lstm", "gtrxl"]
VALUES = {
    "c51": "agent.distribution=c51",
    "quantile": "agent.distribution=quantile",
    "munchausen": "agent.munchausen=true",
    "rescaled": "agent.value_rescaling=true",
}
# Long enough for warm-up to find a delay, and for a rule to hand over 1,000 steps after it.
WARMUP, EVALUATION, TOTAL = 480, 400, 1700
STOPS = {"in_trial": 770, "in_warmup": 220, "late": 1540, "longer": 900}
SWITCHES = {
    "prioritized": {"replay.prioritized": True},
    "stacked": {"env.frame_stack": 2},
    "overlap": {"train.overlap": True},
    "torso": {"network.torso": f"{__name__}:make_torso"},
    "items": {"network.items": ["table"]},
    "recency": {"replay.recency": 3},
    "narrowing": {"exploration.narrowing": 0.1},
    "one_step": {"agent.n_step": 2, "agent.one_step_from": 0.5},
    "novelty": {"agent.novelty_bonus": True},
}
AXES = {
    "algo": [*ALGOS, "own_head"],
    "actions": list(tasks.ACTIONS),
    "observation": ["box", "discrete", "dict", "image", "masked", "goals"],
    "exploration": KINDS,
    "core": [None, *CORES],
    "values": [None, *VALUES],
    "envs": [None, "three", "vector", "workers", "ray"],
    "evaluation": [None, "validation", "in_turns"],
    "history": [None, "history", "found_history"],
    "baseline": [None, "rule", "old_policy", "yardstick"],
    "limits": [None, "sum", "mean"],
    **dict.fromkeys([*SWITCHES, "horizon", "prefill", "warm_start"], [False, True]),
    "path": list(PATHS),
    "format": list(FORMATS),
    "stop": list(STOPS),
}
LOG_ACTIONS = {"bc": AXES["actions"], "iql": AXES["actions"], "cql": ["discrete", "wide"], "td3_bc": ["box"]}
LOG_AXES = {
    "algo": list(LOG_ACTIONS),
    **{axis: AXES[axis] for axis in "actions observation core stacked torso items warm_start".split()},
    "history": [None, "history"],
    "evaluation": [None, "validation"],
    "baseline": [None, "yardstick"],
    "path": ["session", "c"],
    "format": list(FORMATS),
    "stop": ["in_trial", "longer"],
}
# What a run stores or computes differs under each of these, so each meets every value of every other axis.
CROSS_CUTTING = {
    *((axis, True) for axis in ("items", "horizon", "recency", "narrowing", "one_step", "novelty")),
    *(("history", value) for value in ("history", "found_history")),
    ("baseline", "rule"),
    ("limits", "sum"),
    ("path", "c"),
    ("format", "c_source"),
}
# All the values of these axes meet each other too. The rest are slow, or have tests of their own.
BASIC = (
    "algo actions observation exploration core prioritized stacked overlap warm_start evaluation envs".split()
)
NOT_BASIC = ("own_head", "vector", "workers", "ray")


def documented_table():
    """{(feature, algo): whether it works}"""
    lines = (ROOT / "docs/reference/combinations.md").read_text().split("\n## ")[0].splitlines()
    header, _, *rows = [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"
    ]
    return {(row[0], algo): cell == "yes" for row in rows for algo, cell in zip(header[1:], row[1:])}


DOCUMENTED = documented_table()
ROWS = {
    **{f"{kind.capitalize()} actions": {"actions": [kind]} for kind in tasks.ACTIONS},
    **{f"exploration.kind={kind}": {"exploration": [kind]} for kind in KINDS},
    **{setting: {"values": [name]} for name, setting in VALUES.items()},
    "replay.prioritized=true": {"prioritized": [True]},
    "replay.prefill=episodes.npz": {"prefill": [True]},
    "distributed.actors=2": {"envs": ["ray"]},
    "train.overlap=true": {"overlap": [True]},
    "train.xla=true": {"path": ["xla"]},
}
ITEMS, LIMITS = {"items": [True]}, {"limits": ["sum", "mean"]}
REFUSED = [
    *({"algo": [x for x in ALGOS if not DOCUMENTED[row, x]], **values} for row, values in ROWS.items()),
    *({"algo": [x], "actions": sorted({*tasks.ACTIONS} - {*own})} for x, own in LOG_ACTIONS.items()),
    {"algo": ["own_head"], "actions": ["wide", "box", "mixed"]},
    {"observation": ["masked"], "actions": ["box"]},
    {"algo": ["dqn"], "actions": ["wide"], "values": ["c51", "rescaled"]},
    {"overlap": [True], "exploration": ["parameter_noise"]},
    {"prioritized": [True], "recency": [True]},
    {"evaluation": ["in_turns"], "envs": ["three", "workers"]},
    {**ITEMS, "core": CORES},
    {**ITEMS, "stacked": [True]},
    {**ITEMS, "history": ["history"]},
    {**ITEMS, "torso": [True]},
    {**ITEMS, "algo": ["own_head"]},
    {**ITEMS, "observation": ["image"]},
    {**ITEMS, "actions": ["mixed"]},
    {**ITEMS, "actions": ["wide"], "values": ["c51", "rescaled"]},
    {**LIMITS, "algo": ["reinforce"]},
    {**LIMITS, "prefill": [True]},
    {**LIMITS, "evaluation": [None]},
]
WARMUP_IS_NOT_ASKED = {
    **ITEMS,
    "core": CORES,
    "torso": [True],
    "algo": ["own_head"],
    "observation": ["image"],
}
# The run says that it does not use such a setting, or the case could not show it at work.
POINTLESS = [
    {"algo": ["dqn", "own_head", *ON_POLICY], "narrowing": [True]},
    {"algo": ON_POLICY, "one_step": [True]},
    {"algo": ON_POLICY, "recency": [True]},
    {"algo": ["dqn", "ddpg", "td3", "sac", "reinforce", "own_head"], "novelty": [True]},
    {"algo": ["own_head"], "exploration": sorted({*KINDS} - {"epsilon_greedy", "parameter_noise"})},
    {"algo": ["own_head"], "values": list(VALUES)},
    {"evaluation": ["in_turns"], "envs": ["vector", "ray"]},
    {"envs": ["ray"], "overlap": [True]},
    {"warm_start": [True], "baseline": ["rule", "old_policy"]},
    *({"history": ["found_history"], axis: values} for axis, values in WARMUP_IS_NOT_ASKED.items()),
]
# XLA takes up to minutes to compile so large a round. Each two of the three still meet.
TOO_SLOW = [
    {"path": ["xla"], "algo": ["sac", "td3", "ddpg"], axis: values}
    for axis, values in {**ITEMS, "core": CORES}.items()
]
ONLINE, ON_LOGS = (Axes(axes, REFUSED + POINTLESS + TOO_SLOW) for axes in (AXES, LOG_AXES))


def make_torso():
    from rl_estimator.system.compat import tf

    return tf.keras.Sequential([tf.keras.layers.Flatten(), tf.keras.layers.Dense(6, "tanh")])


def clock(case, steps):
    """A run on logs counts updates, and has no warm-up to outlast."""
    return steps // 20 if case["algo"] in LOG_ACTIONS else steps


def task_of(case):
    arguments = {name: case[name] for name in ("observation", "actions", "items")}
    return {
        "env.id": f"{tasks.__name__}:make_env",
        "env.kwargs": {**arguments, "length": 15 * case["horizon"]},
    }


def settings_of(case, folder):
    rule = f"{tasks.__name__}:{case['actions'].capitalize()}"
    settings = {
        **task_of(case),
        **({} if case["algo"] in ("reinforce", "bc") else {"agent.n_step": 1}),
        **PATHS[case["path"]],
        **{key: x for name, own in SWITCHES.items() if case[name] for key, x in own.items()},
        "network.core": case["core"] or "none",
        "network.history": {None: 0, "history": 2, "found_history": "auto"}[case["history"]],
        "train.baseline": {None: None, "old_policy": str(folder / "teacher")}.get(case["baseline"], rule),
        "train.learn_from_baseline": case["baseline"] != "yardstick",
        "train.warm_start_from": folder / "earlier" if case["warm_start"] else None,
        "agent.schedule_steps": clock(case, TOTAL),
        "train.log_every_steps": clock(case, 110),
        # Most of a case's time goes into building graphs, which grow with these.
        "replay.sequence_length": 2,
        "replay.burn_in": 0 if case["algo"] == "ppo" else 1,
    }
    if case["evaluation"]:
        settings.update(
            {"eval.every_steps": clock(case, EVALUATION), "eval.env_kwargs": {"ending": 0.2, "bonus": 0.1}}
        )
        settings["env.single_instance"] = case["evaluation"] == "in_turns"
    if case["algo"] in LOG_ACTIONS:
        return {**settings, "data.files": [folder / "log.npz"], "train.updates": 5}
    on_policy, envs = case["algo"] in ON_POLICY, case["envs"]
    settings["env.kwargs"]["vector"] = envs == "vector"
    settings.update([VALUES[case["values"]].split("=")] if case["values"] else [])
    if case["baseline"] == "old_policy" or case["observation"] == "goals":  # Random actions may earn as much.
        settings["train.baseline_weight"] = 1
    if case["horizon"] and case["observation"] == "goals":  # Warm-up chooses none for hindsight.
        settings["agent.long_discount"] = 0.99
    if case["limits"]:
        settings["env.info_metrics"] = {"cost": case["limits"]}
        settings.update({"train.limits": {"cost": 1.5 if case["limits"] == "mean" else 12}})
        settings["eval.limit_episodes"] = 32
    return {
        **settings,
        **({"env.num_envs": 3, "env.workers": envs == "workers"} if envs in ("three", "workers") else {}),
        "distributed.actors": int(envs == "ray"),
        "exploration.kind": case["exploration"],
        "exploration.decay_steps": 1000,
        "replay.capacity": 1000,
        "replay.hindsight": case["observation"] == "goals" and not on_policy,
        "replay.prefill": [folder / "log.npz"] * case["prefill"],
        "train.warmup_steps": 0 if on_policy else WARMUP,
        "train.collect_steps": 96,
    }


def experiment(case, folder, name, steps=TOTAL):
    length = {"data.updates" if case["algo"] in LOG_ACTIONS else "train.env_steps": clock(case, steps)}
    algo = OWN_HEAD if case["algo"] == "own_head" else case["algo"]
    return rle.Experiment(tiny(None, algo, {**settings_of(case, folder), **length}), folder / name)


def prepare(case, folder):
    """The log, the old policy and the old run that the case names."""
    needs_a_log = case["prefill"] or case["algo"] in LOG_ACTIONS
    if needs_a_log or case["baseline"] == "old_policy":
        settings = {"train.env_steps": 32, "replay.hindsight": False, "network.history": 1}
        teacher = rle.Experiment(tiny(None, "ppo", {**task_of(case), **settings}), folder / "teacher")
        teacher.train()
    if needs_a_log:
        teacher.evaluate(episodes=8, record=folder / "log.npz")
    if case["warm_start"]:
        plain = {"warm_start": False, "path": "session", "envs": None}
        experiment({**case, **plain}, folder, "earlier", 600).train()


def in_full(case):
    return {**{axis: values[0] for axis, values in AXES.items()}, **case}


def cuts_across(one, other):
    return one in CROSS_CUTTING and bool(other[1])


def are_basic(*pair):
    return all(axis in BASIC and value not in NOT_BASIC for axis, value in pair)


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        found = []
        if metafunc.config.option.markexpr != "not long":  # Finding the cases takes seconds.
            for axes in (ONLINE, ON_LOGS):
                crossed = axes.covering(cuts_across)
                found += [pytest.param(case, id=f"crossed-{name_of(case)}") for case in crossed]
                rest = axes.covering(are_basic, beside=crossed)
                found += [pytest.param(case, id=f"basic-{name_of(case)}") for case in rest]
        metafunc.parametrize("case", found or [{}])


@pytest.fixture
def eager(monkeypatch):
    """On so small a task, a run would seldom keep the long discount, or need to forget."""
    monkeypatch.setattr(horizon.Horizon, "_earned_more", lambda self, stage, other: other == "block")
    for name, value in {"_ROWS_COMPARED": 60, "_HARMLESS": 0.1, "_DROWNING": 2}.items():
        monkeypatch.setattr(recency, name, value)


@pytest.mark.long
def test_a_combination_resumes_exactly_and_exports_its_policy(case, tmp_path, caplog, eager):
    case = in_full(case)
    prepare(case, tmp_path)
    stop, is_longer = STOPS[case["stop"]], case["stop"] == "longer"
    if is_longer:  # Under limits an evaluation steers, so the first part ends where the whole run has one.
        first = experiment(case, tmp_path, "parts", 3 * EVALUATION if case["limits"] else stop).train()
    else:
        first = experiment(case, tmp_path, "parts").train(callback=stop_at(clock(case, stop)))
    run = experiment(case, tmp_path, "parts")
    assert first["updates"] < run.train()["updates"]
    if case["envs"] not in ("vector", "ray"):  # These begin new episodes, and say so.
        assert "not exact" not in caplog.text
        experiment(case, tmp_path, "whole").train()
        assert_same_runs(tmp_path / "whole", tmp_path / "parts", ["variables"] if is_longer else None)

    policy = exported(run, tmp_path, case["format"])
    scores = run.evaluate(2, "latest", baseline=policy, overrides={"env.workers": False})
    assert np.isfinite(scores["loss"])
    assert scores["return_mean"] == pytest.approx(scores["baseline_return_mean"], abs=1e-3)
    if case["algo"] == "reinforce":  # Its batches change size.
        caplog.clear()
    assert_no_fallback(caplog.text)
    assert_was_at_work(case, run)


def assert_was_at_work(case, run):
    logged, config = {key for line in metrics(run.model_dir) for key in line}, run.config
    assert ("baseline_weight" in logged) == (case["baseline"] in ("rule", "old_policy"))
    assert ("multiplier/cost" in logged) == bool(case["limits"])
    assert bool(config.network.items) == case["items"]
    if case["horizon"]:
        assert run._checkpoints.newest_manifest()["has_long_horizon"]
    if case["history"] == "found_history":
        assert config.network.history > 0


@pytest.mark.long
def test_every_other_pair_is_refused_before_training(tmp_path):
    accepted = []
    for case in (case for rule in REFUSED for case in ONLINE.breaking(rule)):
        try:
            experiment(case, tmp_path, "run").train()
            accepted.append(name_of(case))
        except rle.UserError:
            pass
    assert not accepted and not list(tmp_path.rglob("*.json*"))


@pytest.mark.parametrize("algo", cases(quick=["dqn"], long=ALGOS))
def test_the_documented_table_says_what_is_refused(algo, tmp_path):
    usual = "box" if algo in ("ddpg", "td3") else "discrete"
    for (feature, column), works in DOCUMENTED.items():
        if column != algo:
            continue
        arguments, overrides = {"observation": "box", "actions": usual}, {}
        if feature.endswith(" actions"):
            arguments["actions"] = feature.split()[0].lower()
        elif feature == "Action masks":
            arguments["observation"] = "masked"
        else:
            overrides = dict([feature.split("=")])
        try:
            config = tiny(None, algo, {"env.kwargs": arguments, **overrides})
            rle.Experiment(config, tmp_path, env_fn=tasks.Shapes)
            refused = False
        except rle.UserError:
            refused = True
        assert refused != works, feature
