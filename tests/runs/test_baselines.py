"""A policy against a rule, random actions or another policy, on the same episodes."""

import json

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.runs.gain_sentences import describe_gain
from rl_estimator.runs.reports.statistics import across_seeds
from tests.runs import shop
from tests.support import tiny


@pytest.fixture
def run(shop_run):
    return rle.Experiment(None, shop_run)


def test_the_gain_is_paired_episode_by_episode(run, tmp_path):
    result = run.evaluate(5, baseline=shop.the_most, record=tmp_path / "played.npz")
    shop.PLAYED.clear()
    run.evaluate(5, overrides={"env.kwargs.noted": True})
    gains = np.reshape([action - 2 for _, action in shop.PLAYED], (5, 9)).sum(axis=1)  # The luck cancels.
    half = 2.7764451052 * gains.std(ddof=1) / 5**0.5
    assert result["gain_ci95"] == pytest.approx([gains.mean() - half, gains.mean() + half], abs=1e-9)
    assert result["gain_mean"] == pytest.approx(result["return_mean"] - result["baseline_return_mean"])
    assert result["baseline_info/sales"] == pytest.approx(result["baseline_return_mean"])
    paid = [action + 100 + seen["luck"][0] for seen, action in shop.PLAYED]
    a, b, c, d, e = np.sort(np.reshape(paid, (5, 9)).sum(axis=1))
    assert result["return_quantiles"] == pytest.approx([0.8 * a + 0.2 * b, c, 0.2 * d + 0.8 * e])
    assert result["info/sales_ci95"] == pytest.approx(result["return_ci95"], abs=0.5)
    assert result["info/bonus_ci95"] == result["baseline_info/bonus_ci95"] == [100, 100]


@pytest.mark.long
def test_a_named_rule_is_reset_for_each_episode_also_beside_workers(shop_run, command):
    def baseline_return(rule, *flags):
        flags = [f"--model_dir={shop_run}", f"--baseline=tests.runs.shop:{rule}", "--episodes=3", *flags]
        return json.loads(command("evaluate", "--json", *flags).out)["baseline_return_mean"]

    most = baseline_return("the_most", "--set=env.workers=true")
    assert most - baseline_return("OnlyOnTheFirstDay", "--set=eval.num_envs=3") == pytest.approx(2 * 9 - 1)


@pytest.mark.long
def test_random_actions_repeat_and_earn_their_expectation(run):
    first, second = (run.evaluate(40, baseline="random")["baseline_return_mean"] for _ in range(2))
    assert first == second == pytest.approx(9 * 101, abs=1.5)


@pytest.mark.long
@pytest.mark.parametrize("algo, core", [("dqn", "gru"), ("td3", "none")])
def test_a_policy_gains_exactly_nothing_on_itself_as_a_run_or_an_export(tmp_path, algo, core):
    settings = {"network.core": core, "env.max_episode_steps": 20}
    run = rle.Experiment(
        tiny("CartPole-v1" if algo == "dqn" else "Pendulum-v1", algo, settings), tmp_path / "a"
    )
    run.train()
    run.export(tmp_path / "exports")
    result = run.evaluate(3, baseline=tmp_path / ("a" if algo == "dqn" else "exports"))
    assert result["gain_ci95"] == pytest.approx([0, 0], abs=1e-4)


@pytest.mark.long
def test_a_rules_numbers_reach_the_environment_as_they_are(tmp_path):
    run = rle.Experiment(shop.shop_settings({"env.kwargs.choices": 0, "eval.every_steps": 0}), tmp_path)
    run.train()
    shop.PLAYED.clear()
    run.evaluate(1, baseline=lambda observation: observation["day"], overrides={"env.kwargs.noted": True})
    assert [action.tolist() for _, action in shop.PLAYED[:9]] == [[day] for day in range(9)]
    with pytest.raises(UserError, match="baseline's action, 9.5.*outside the action bounds"):
        run.evaluate(1, baseline=lambda observation: 9.5)


def test_a_bad_baseline_is_named(run, cartpole_run, tmp_path):
    for baseline, words in [
        ("runs/absent", "Give random, a rule"),
        ("absent:rule", "no module 'absent'"),
        (tmp_path, "neither an export nor a run"),
        (cartpole_run, "cannot act in this environment"),
        (lambda observation: 3, "baseline's action, 3, does not fit"),
        (lambda observation: None, "baseline's action, None, does not fit"),
    ]:
        with pytest.raises(UserError, match=words):
            run.evaluate(2, baseline=baseline)
    with pytest.raises(UserError, match="no episode is played"):
        run.evaluate(data="log.npz", baseline="random")


@pytest.mark.parametrize(
    "episodes, interval, words",
    [
        (
            30,
            [1, 5],
            "On the same 30 episodes, the policy beats the baseline by 3 (95% interval 1 to 5): 13 ",
        ),
        (30, [-5, -1], "is worse than the baseline by 3 (95% interval 1 to 5)"),
        (30, [-1, 5], "no clear difference from the baseline, with a gain of 2 (95% interval -1 to 5)"),
        (1, [3, 3], "One episode is too few"),
    ],
)
def test_the_sentence_claims_no_more_than_the_interval(episodes, interval, words):
    gain = sum(interval) / 2
    result = {"episodes": episodes, "gain_ci95": interval, "gain_mean": gain, "baseline_return_mean": 10}
    assert words in describe_gain({**result, "return_mean": 10 + gain})


def test_over_seeds_each_seeds_gain_is_one_sample():
    shared = {"env_steps": 1, "episodes": 9, "length_mean": 1, "loss": 0, "baseline_return_mean": 10}
    results = [{**shared, "seed": n, "return_mean": 10 + n, "gain_mean": n, "info/x": 2 * n} for n in (1, 3)]
    total = across_seeds(results)
    assert (total["info/x"], total["gain_ci95"]) == (4, pytest.approx([2 - 12.706205, 2 + 12.706205]))
    assert describe_gain(total).startswith("Over 2 seeds, the policy shows no clear difference")
