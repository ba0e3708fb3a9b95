"""Runs that learn from `train.baseline`."""

import json
import signal
import sys
import types

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator import guidance, selection
from rl_estimator.envs.rollouts import Outcome
from rl_estimator.errors import UserError
from rl_estimator.run_state import Scores
from rl_estimator.runs.planning import plan_new
from rl_estimator.system.compat import tf
from tests.runs import ruled
from tests.runs.walk import SignalAt
from tests.runs.walks import everything, experiment, metrics
from tests.support import cases, checkpoint_values, saved_store, tiny, tiny_settings

RULE_BY_KIND = {"discrete": "largest", "masked": "largest", "continuous": "dial", "hybrid": "both"}


def pointer(rule, kind="discrete", more=None):
    settings = {"env.id": f"{ruled.__name__}:Pointer", "env.kwargs": {"kind": kind}}
    return {**settings, "train.baseline": rule and f"{ruled.__name__}:{rule}", **(more or {})}


def short(rule, kind="discrete", more=None):
    return tiny_settings(None, None, pointer(rule, kind, more))


def flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def rows_of(run, stream=0):
    store = saved_store(run)
    slots = store.slots(stream, np.arange(store.oldest[stream], store.written[stream]))
    return {name: column[slots] for name, column in store.columns.items()}


def weights_after(gains, settings=None, info=None):
    """At evaluations 3,000 steps apart, each of which shows those gains by episode."""
    base = {"train.baseline": "a:b", "eval.every_steps": 3000, "agent.schedule_steps": 50_000}
    config, scores, weights = rle.load_config({**base, **(settings or {})}), Scores(), []
    for number, own in enumerate(gains, 1):
        ours = [Outcome.of(0, np.array([gain]), 1) for gain in own]
        theirs = [Outcome.of(0, np.zeros(1), 1, info=info or {})] * len(own)
        guidance.steer(config, scores, 3000 * number, ours, theirs)
        selection.record(scores, {"env_steps": 3000 * number, "return_mean": np.mean(own)}, own)
        state = types.SimpleNamespace(scores=scores, counters=types.SimpleNamespace(env_steps=3000 * number))
        weights.append(guidance.weight(config, state))
    return weights


def test_the_pull_halves_unless_the_policy_is_shown_to_be_behind():
    level, unclear, behind = [0, 0, 0], [-9, 1, 2], [-3, -1, -2]
    assert weights_after([level, unclear, [5, 6, 7], behind, level]) == [1 / 2, 1 / 4, 1 / 8, 1 / 4, 1 / 8]
    # A copy that never gets better is let go, and one that keeps getting worse only slowly.
    assert weights_after([behind] * 3) == [2**-0.25, 2**-1.25, 2**-2.25]
    assert weights_after([[-1], [-2], [-3], [-4]]) == [2**-0.25, 2**-0.5, 2**-0.75, 1 / 2]


@pytest.mark.parametrize("travel, weights", [(40, [2**-0.25]), (60, [1 / 2])])
def test_a_rule_that_breaks_a_limit_is_let_go_whatever_it_earns(travel, weights):
    limit = {"env.info_metrics": {"travel": "sum"}, "train.limits": {"travel": 50}}
    assert weights_after([[-1] * 40], limit, {"info/travel": travel}) == weights


@pytest.mark.long
def test_the_rule_plays_warm_up_disturbed_and_random_actions_are_scored_apart(tmp_path):
    more = {"train.env_steps": 900, "train.warmup_steps": 868, "eval.every_steps": 900, "eval.episodes": 10}
    run = rle.Experiment(short("largest", "masked", more), tmp_path)
    result = run.train()
    rows = rows_of(run)
    is_asked = rows["age"] < 10
    wanted = np.argmax(rows["observation_numbers"] + 9 * rows["action_mask"], axis=1)
    assert np.array_equal(rows["baseline_weight"], is_asked)
    assert np.array_equal(rows["baseline_action"][is_asked], wanted[is_asked])
    # A fifth are drawn from the two allowed choices.
    assert np.mean((rows["action"][1:] != wanted[:-1])[is_asked[:-1]]) == pytest.approx(0.1, abs=0.03)
    assert result["random_return"] == pytest.approx(5, abs=1.2) and result["baseline_return_mean"] == 10


@pytest.mark.long
def test_continuous_actions_are_disturbed_on_the_rules_own_scale(tmp_path):
    more = {"train.env_steps": 900, "train.warmup_steps": 868, "agent.algo": "td3"}
    run = rle.Experiment(short("dial", "continuous", {**more, "train.baseline_spread": 0.01}), tmp_path)
    run.train()
    rows = rows_of(run)
    shifts = (rows["action"][1:, 0] - rows["observation_numbers"][:-1, 0] / 50)[rows["age"][1:] > 0]
    assert shifts.std() == pytest.approx(0.003, rel=0.1) and abs(shifts.mean()) < 0.0004
    assert run.config.exploration.noise_scale == run.config.agent.target_noise == 0.003
    with pytest.raises(UserError, match="baseline_spread has 2 numbers, and the action 1"):
        rle.Experiment(short("dial", "continuous", {"train.baseline_spread": [1, 1]}), tmp_path / "b").train()


@pytest.mark.parametrize("spread, mean", [([], 950), ([0.1], 500)])
def test_under_a_continuous_rule_statistics_follow_all_of_replay(spread, mean):
    settings = {"train.baseline": "a:b", "train.baseline_spread": spread, "train.env_steps": 2000}
    run = plan_new(tiny("Pendulum-v1", "td3", settings), None, None)
    replay, counts = run.new_replay(None), np.arange(1000)
    rows = {name: np.zeros((1000, *x.shape[1:]), x.dtype) for name, x in replay.store.columns.items()}
    rows["observation"][:, 0] = rows["age"][:] = counts
    for part in (counts[:900], counts[900:]):
        replay.append(0, {name: column[part] for name, column in rows.items()})
        fresh = replay.next_round(part[-1])["fresh_observation"][:, 0]
    assert len(fresh) == 100 and fresh.mean() == pytest.approx(mean, abs=10)


@pytest.mark.parametrize(
    "rule, more, size",
    [("largest", {}, 128), ("largest", {"train.learn_from_baseline": False}, 64), (None, {}, 64)],
)
def test_dqn_takes_larger_batches_only_to_learn_from_a_rule(rule, more, size):
    assert plan_new(rle.load_config(pointer(rule, more=more)), None, None).config.train.batch_size == size


def test_a_rule_that_fails_in_training_is_named_with_both_steps(tmp_path):
    words = "Training stopped at step 33. At step 4 of an episode, the baseline's action, 3, does not fit"
    with pytest.raises(UserError, match=words):
        rle.Experiment(short("TiresInTraining"), tmp_path).train()


@pytest.mark.parametrize(
    "algo, settings, step",
    cases(
        quick=[("dqn", {"env.num_envs": 2}, 55)],
        long=[
            ("dqn", {}, 45),
            ("dqn", {"network.core": "gru", "train.overlap": True}, 110),
            ("sac", {"train.env_steps": 1300, "checkpoint.every_steps": 0, "eval.every_steps": 500}, 1200),
            ("td3", {"env.num_envs": 3, "env.workers": True}, 40),
            ("ppo", {"replay.prioritized": False, "train.warmup_steps": 0, "agent.n_step": 1}, 110),
        ],
    ),
)
def test_a_run_resumes_exactly_with_its_rules_state(tmp_path, algo, settings, step):
    walk = {"continuous": algo != "dqn"}
    rule = ruled.SmoothHoming if walk["continuous"] else ruled.Homing
    settings = {**settings, "train.baseline": f"{ruled.__name__}:{rule.__name__}", "train.baseline_weight": 1}
    with pytest.raises(SystemExit):
        experiment(tmp_path / "run", settings, algo, on_step=SignalAt(signal.SIGTERM, step), **walk).train()
    for name in ("run", "twin"):
        run = experiment(tmp_path / name, settings, algo, **walk)
        run.train()
    assert everything(tmp_path / "run") == everything(tmp_path / "twin")

    rows, own = rows_of(run), rule()
    for row in range(list(rows["age"]).index(0), len(rows["age"])):
        if not rows["age"][row]:
            own.reset()
        if rows["age"][row] < 13:
            assert rows["baseline_action"][row] == pytest.approx(own(rows["observation"][row]), abs=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    "algo, kind, more",
    [
        ("dqn", "masked", {}),
        ("dqn", "discrete", {"network.items": ["numbers"]}),
        ("dqn", "discrete", {"agent.distribution": "quantile", "agent.atoms": 5, "network.core": "gru"}),
        ("ddpg", "continuous", {}),
        ("td3", "continuous", {}),
        ("sac", "continuous", {}),
        ("sac", "masked", {}),
        ("sac", "hybrid", {}),
        ("ppo", "masked", {"train.env_steps": 6000}),
        ("ppo", "continuous", {"train.env_steps": 6000}),
    ],
)
def test_the_rule_is_learned_where_rewards_teach_nothing(tmp_path, algo, kind, more):
    unpaid = {"env.kwargs": {"kind": kind, "pay": 0}, "eval.env_kwargs": {"pay": 1}, "agent.algo": algo}
    settings = {**unpaid, "train.env_steps": 2500, "eval.min_steps": 0, **more}
    result = rle.Experiment(pointer(RULE_BY_KIND[kind], kind, settings), tmp_path).train()
    # Random choices lose 5 or more, and so does the best constant dial.
    assert result["gain_mean"] > -2


@pytest.mark.long
def test_a_poor_rule_is_passed_and_the_export_does_without_it(tmp_path, monkeypatch):
    settings = pointer(
        "of_the_first_two", more={"train.env_steps": 15_000, "agent.discount": 0, "eval.min_steps": 300}
    )
    run = rle.Experiment(settings, tmp_path / "run")
    result = run.train()
    weights = [line["baseline_weight"] for line in metrics(tmp_path / "run", "train")]
    assert weights[0] > 0.5 and weights[-1] < 0.2 and result["gain_ci95"][0] > 2
    monkeypatch.setitem(sys.modules, ruled.__name__, None)
    policy = rle.load_policy(run.export(tmp_path / "export"))
    assert policy.act({"numbers": np.float32([0, -0.5, 0.9])})[0] == 2


@pytest.mark.long
def test_a_yardstick_and_a_rule_worse_than_random_leave_the_run_as_it_is_without(tmp_path, caplog):
    def weights(name, *arguments):
        rle.Experiment(short(*arguments), tmp_path / name).train()
        return {name: value.tobytes() for name, value in checkpoint_values(tmp_path / name).items()}

    alone = weights("alone", None)
    assert weights("yardstick", "largest", "discrete", {"train.learn_from_baseline": False}) == alone
    assert weights("poor", "smallest") == alone and "does not learn from it" in caplog.text
    assert weights("guided", "largest") != alone


@pytest.mark.long
def test_a_stock_estimator_learns_the_same_from_the_rule(tmp_path):
    settings, folder = short("largest", more={"eval.every_steps": 80}), str(tmp_path / "stock")
    parts = rle.EstimatorParts(settings, folder)
    tf.estimator.Estimator(parts.model_fn, folder).train(parts.train_input_fn)
    rle.Experiment(settings, tmp_path / "ours").train()
    stock = checkpoint_values(folder)
    for name, value in checkpoint_values(tmp_path / "ours").items():
        np.testing.assert_allclose(stock[name], value, atol=1e-5)
    assert metrics(tmp_path / "stock", "eval")[-1]["baseline_return_mean"] == 10


@pytest.mark.long
def test_seeds_and_trials_learn_from_the_rule(command, tmp_path):
    settings = flags(short("dial", "continuous", {"eval.every_steps": 80}))
    done = command("train", f"--model_dir={tmp_path / 'seeds'}", "--seeds=1,2", *settings)
    assert done.error is None and done.out.count("the baseline") == 2
    assert command("train", f"--model_dir={tmp_path / 'seeds'}", *settings).error is None
    search = ["--trials=2", "--finalists=1", "--reruns=2", "--episodes=2"]
    assert command("tune", f"--model_dir={tmp_path / 'study'}", *search, *settings).error is None
    folders = [path.parent for path in tmp_path.rglob("metrics.jsonl")]
    assert len(folders) >= 4 and all(metrics(own, "train")[-1]["baseline_weight"] > 0.9 for own in folders)


@pytest.mark.long
@pytest.mark.parametrize("more", [{"distributed.actors": 1}, {"env.num_envs": 2, "env.frame_stack": 2}])
def test_other_ways_of_collecting_ask_the_rule_too(tmp_path, more):
    run = rle.Experiment(short("largest", more=more), tmp_path)
    run.train()
    rows = rows_of(run)
    is_asked = rows["age"] < 10
    assert is_asked.sum() > 50
    assert np.array_equal(
        rows["baseline_action"][is_asked], rows["observation_numbers"][is_asked].argmax(axis=1)
    )
