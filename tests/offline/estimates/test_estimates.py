"""`evaluate --data`, with and without `--estimate`, on logs whose true values are known."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.cli.evaluate import describe_logged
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


def test_one_step_logs_get_both_estimates_and_plain_scores_disclaim(tmp_path, command):
    log = tables.offers(tmp_path / "offers.csv")
    run = rle.Experiment({**log, "data.updates": 300, "data.probability": "chance"}, tmp_path / "run")
    run.train()
    found = run.evaluate(data=tmp_path / "offers.csv", estimate=True)
    for name in ("estimated_return", "doubly_robust_return"):
        low, high = found[f"{name}_ci95"]
        assert low < 10 < high < low + 0.5
    assert found["logged_return"] == pytest.approx(10 / 3, abs=0.4) and not found["warnings"]
    assert "But it was trained on this log" in describe_logged(found)
    plain = command("evaluate", f"--model_dir={run.model_dir}", f"--data={tmp_path / 'offers.csv'}").out
    assert "None of this is what the policy would earn" in plain and "mean value" not in plain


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
    assert found["estimated_gain_ci95"][0] > 5 and found["horizon"] == 10 and not found["warnings"]
    assert not found["is_training_log"]
    tables.steering(tmp_path / "narrow.csv", lambda place, random: np.sign(place) * random.uniform(0.5, 1))
    assert "cannot be trusted" in run.evaluate(data=tmp_path / "narrow.csv", estimate=True)["warnings"][0]


@pytest.mark.long
def test_the_policy_that_made_the_log_shows_no_gain_over_itself(tmp_path):
    run = clone(tmp_path, lambda place, _: -1 if place > 0 else 1)
    policy = run.policy()
    tables.steering(tmp_path / "own.csv", lambda place, _: int(policy.act([place])[0]))
    found = run.evaluate(data=tmp_path / "own.csv", estimate=True)
    assert found["estimated_gain_ci95"] == pytest.approx([0, 0], abs=1e-4) and not found["warnings"]
