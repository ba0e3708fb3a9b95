"""`evaluate --data`, with and without `--estimate`, on logs whose true values are known."""

import numpy as np
import pytest

import rl_estimator as rle
from benchmarks.logs.policies import table_case
from rl_estimator.cli.evaluate import describe_logged
from rl_estimator.offline.estimates.estimate import estimator_for
from rl_estimator.offline.log_files import read_log
from rl_estimator.runs.estimate_sentences import describe_estimate
from tests.runs import tables


def clone(folder, choose, **more):
    log = tables.steering(folder / "teacher.csv", choose)
    settings = {**log, "agent.algo": "bc", "agent.discount": 0.99, "data.updates": 400, **more}
    run = rle.Experiment(settings, folder / "run")
    run.train()
    return run


def true_return(policy):
    total, starts = 0.0, np.linspace(-2, 2, 21)
    for place in starts:
        for age in range(10):
            place = np.clip(place + float(policy.act([place])[0]), -2, 2)
            total -= 0.99**age * abs(place)
    return total / len(starts)


def by_region(row):
    assert set(row) == {"region", "age"}
    return "coat" if row["region"] == "north" else "hat"


@pytest.mark.long
def test_a_run_on_one_step_logs_ends_with_its_gains_and_is_held_against_a_rule(tmp_path, command):
    path = tables.offers(tmp_path / "offers.csv")["data"]["files"][0]
    keys = ["observation=[region, age]", "action=offer", "probability=chance", "updates=300"]
    folder = f"--model_dir={tmp_path / 'run'}"
    said = command("train", f"--data={path}", folder, *(f"--set=data.{key}" for key in keys)).out
    assert "The policy is estimated to gain" in said and "Against the best constant action" in said
    assert "without that episode" in said and "--estimate" not in said
    run = rle.Experiment(None, tmp_path / "run")
    closing, own = run.train(), run.evaluate(data=path, estimate=True)
    assert own["is_training_log"] and own["estimated_gain_ci95"] == closing["estimated_gain_ci95"]
    for name in ("estimated_gain", "gain_over_constant"):
        assert closing[f"{name}_ci95"][0] < 20 / 3 + 0.3 and closing[name] == pytest.approx(20 / 3, abs=0.6)

    tables.offers(tmp_path / "later.csv", 700)
    found = run.evaluate(data=tmp_path / "later.csv", estimate=True, baseline=by_region)
    truths = {"estimated_return": 10, "doubly_robust_return": 10, "baseline_estimated_return": 20 / 3}
    for name, true in {**truths, "gain": 10 / 3}.items():
        low, high = found[f"{name}_ci95"]
        assert low < true < high < low + 1
    assert "Against the baseline, the policy is estimated to gain" in describe_logged(found)
    assert not found["is_training_log"] and not found["warnings"]
    random = run.evaluate(data=tmp_path / "later.csv", estimate=True, baseline="random")
    assert random["baseline_estimated_return"] == pytest.approx(10 / 3, abs=0.8)
    assert run.evaluate(data=tmp_path / "later.csv", estimate=True, baseline=run.policy())["gain_mean"] == 0
    with pytest.raises(
        rle.UserError, match="(?s)In the row .'age': .*KeyError.*a dict of the columns age, region"
    ):
        run.evaluate(data=path, estimate=True, baseline=lambda row: row["income"])
    assert "Add --estimate" in command("evaluate", folder, f"--data={path}", "--baseline=random").error
    plain = command("evaluate", folder, f"--data={path}").out
    assert "None of this is what the policy would earn" in plain and "mean value" not in plain


@pytest.mark.long
def test_a_log_of_pure_luck_shows_no_gain_even_to_a_policy_that_has_learned_it(tmp_path):
    random = np.random.default_rng(0)
    rows = np.column_stack(
        [random.normal(size=(1000, 6)), random.integers(3, size=1000), random.normal(size=1000)]
    )
    path = tables.write(tmp_path / "log.csv", [*"abcdef", "action", "reward"], rows.tolist())
    data = {"files": [path], "observation": [*"abcdef"], "action": "action", "updates": 3000}
    run = rle.Experiment({"data": data, "agent.algo": "cql"}, tmp_path / "held_out")
    found = run.train()
    assert (found["estimated_on"], found["estimated_episodes"]) == ("holdout", 200)
    assert found["estimated_gain_ci95"] is None or found["estimated_gain_ci95"][0] < 0
    low, high = rle.Experiment({"data": data}, tmp_path / "folds").train()["estimated_gain_ci95"]
    assert low < 0 < high
    run = rle.Experiment({"data": {**data, "holdout": 0}, "agent.algo": "cql"}, tmp_path / "all")
    assert "estimated_gain" not in run.train()
    found = run.evaluate(data=path, estimate=True)
    assert found["estimated_gain_ci95"][0] > 0 and "But it was trained on this log" in describe_logged(found)


@pytest.mark.long
def test_the_logged_probabilities_see_through_what_the_table_lacks(tmp_path):
    case = table_case("OffersHidden", tmp_path, 101)
    estimator, (actions, true) = estimator_for(case.log, 0.99, 0), case.policies["the best"]
    low, high = estimator.value(actions).minus(estimator.logged()).interval()
    assert 0 < low < true - case.logger_value < high


@pytest.mark.long
@pytest.mark.parametrize("has_probabilities", [True, False])
def test_a_rules_log_values_the_rule_and_no_other_policy(tmp_path, has_probabilities):
    case = table_case("OffersRule", tmp_path, 101, has_probabilities)
    estimator = estimator_for(case.log, 0.99, 0)
    found = estimator.value(case.policies["by age"][0])
    assert found.interval() is None and "leaves what the log covers" in found.doubts[0]
    assert estimator.value(case.log.actions).mean() == pytest.approx(case.log.rewards.mean(), rel=0.02)
    assert estimator.best_constant() is None


@pytest.mark.long
def test_a_fit_that_runs_away_gives_the_reason_and_no_figure(tmp_path):
    """Action 1 triples the place, and the log never follows it twice, so a fit has to extrapolate."""
    random, rows = np.random.default_rng(0), []
    for episode in range(300):
        for _ in range(15):
            place, action = random.uniform(0.5, 1), random.integers(2)
            rows += [[episode, place, action, place], [episode, place * (1 + 2 * action), 0, 0.0]]
    path = tables.write(tmp_path / "log.csv", ["episode", "place", "action", "reward"], rows)
    data = {"observation": "place", "action": "action", "last_row": "cut"}
    log = read_log([path], rle.load_config({"data": data}))
    found = estimator_for(log, 0.99, 0).value(np.ones_like(log.actions))
    assert found.doubts and found.mean() is None and found.interval() is None


@pytest.mark.long
def test_a_longer_logs_interval_allows_for_jackpots_that_the_policys_action_happened_to_miss(tmp_path):
    """Either action pays 100 in one step of 300. Those of the sample all fell to action 0."""
    random = np.random.default_rng(0)
    actions, rewards = random.integers(2, size=1500), random.normal(0, 0.1, 1500)
    rewards[np.flatnonzero(actions == 0)[::150]] += 100
    rows = zip(np.arange(1500) // 5, np.zeros(1500), actions, rewards)
    path = tables.write(tmp_path / "log.csv", ["episode", "x", "action", "reward"], rows)
    data = {"observation": "x", "action": "action", "last_row": "terminated"}
    log = read_log([path], rle.load_config({"data": data}))
    low, high = estimator_for(log, 1.0, 0).value(np.ones_like(log.actions)).interval()
    assert low < 5 * 100 / 300 < high < 3


def test_the_sentence_says_how_long_episodes_were_watched():
    figures = {"estimated_return": 204, "estimated_gain": 4, "logged_return": 200, "discount": 0.99}
    result = {**figures, "estimated_return_ci95": [1, 2], "estimated_gain_ci95": [-1, 9], "horizon": 18}
    result.update(mean_horizon=9.5, estimated_on="log", is_training_log=False)
    said = " ".join(describe_estimate(result))
    assert "as long as each episode was watched (9.5 steps on average, and at most 18)" in said
    assert "shows no clear gain" in said


@pytest.mark.long
def test_a_policy_with_memory_gets_no_verdict(tmp_path):
    log = tables.steering(tmp_path / "log.csv", tables.by_whole_steps, length=2)
    run = rle.Experiment(tables.brief(log, **{"env.frame_stack": 2}), tmp_path / "run")
    run.train()
    said = describe_logged(run.evaluate(data=tmp_path / "log.csv", estimate=True))
    assert "by remembering is missed" in said and "the difference is" not in said


@pytest.mark.long
def test_a_policy_is_valued_over_the_logs_horizon_and_flagged_where_the_log_has_no_such_actions(tmp_path):
    run = clone(tmp_path, lambda place, _: np.clip(-place / 2, -1, 1))
    tables.steering(tmp_path / "wide.csv", tables.at_random, episodes=300)
    found = run.evaluate(data=tmp_path / "wide.csv", estimate=True)
    assert found["estimated_return"] == pytest.approx(true_return(run.policy()), abs=0.6)
    assert found["estimated_return_ci95"][0] < true_return(run.policy()) < found["estimated_return_ci95"][1]
    assert found["estimated_gain_ci95"][0] > 5 and found["horizon"] == 10 and not found["warnings"]
    assert not found["is_training_log"]
    tables.steering(tmp_path / "narrow.csv", lambda place, random: np.sign(place) * random.uniform(0.5, 1))
    found = run.evaluate(data=tmp_path / "narrow.csv", estimate=True)
    assert "cannot be trusted" in found["warnings"][0] and "There is no estimate" in describe_logged(found)
    assert {
        found[name + end] for name in ("estimated_return", "estimated_gain") for end in ("", "_ci95")
    } == {None}


@pytest.mark.long
def test_the_policy_that_made_the_log_shows_no_gain_over_itself(tmp_path):
    run = clone(tmp_path, lambda place, _: -1 if place > 0 else 1)
    policy = run.policy()
    tables.steering(tmp_path / "own.csv", lambda place, _: int(policy.act([place])[0]))
    found = run.evaluate(data=tmp_path / "own.csv", estimate=True)
    assert found["estimated_gain_ci95"] == pytest.approx([0, 0], abs=1e-4) and not found["warnings"]
