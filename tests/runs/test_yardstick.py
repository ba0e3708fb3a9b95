"""`train.baseline` as the yardstick of a run."""

import json
import subprocess
import sys

import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from tests.runs import shop
from tests.support import ROOT

THE_MOST = "tests.runs.shop:the_most"


def shop_with(baseline, overrides=None):
    return shop.shop_settings({"train.baseline": baseline, **(overrides or {})})


@pytest.mark.long
def test_a_run_that_loses_to_its_baseline_says_so_and_advises_no_export(command, tmp_path):
    settings = shop_with(THE_MOST, {"agent.learning_rate": 1e-9})
    flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    done = command("train", f"--model_dir={tmp_path}", *flags)
    assert done.error is None and "worse than the baseline" in done.err and "baseline: " in done.err
    assert "is worse than the baseline by" in done.out and "export" not in done.out
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    first, second = (line for line in lines if line["kind"] == "eval")
    assert first["baseline_return_mean"] == second["baseline_return_mean"] == pytest.approx(9 * 102, abs=4)
    assert first["gain_mean"] == pytest.approx(first["return_mean"] - first["baseline_return_mean"])
    assert 2 * first["gain_mean"] == pytest.approx(round(2 * first["gain_mean"]))  # The luck has cancelled.

    run = rle.Experiment(None, tmp_path)
    result = run.train()
    assert result["gain_ci95"][0] <= result["gain_mean"] <= result["gain_ci95"][1] < 0
    assert result["baseline_return_mean"] != first["baseline_return_mean"]  # Other episodes.
    assert run.evaluate(2)["gain_mean"] < 0 and "gain_mean" not in run.evaluate(2, baseline="none")


def breaks_on_the_third_day(observation):
    return {0: 0, 1: 0}[observation["day"]]


def overshoots_on_the_second_day(observation):
    return 7 * observation["day"]


@pytest.mark.parametrize(
    "rule, words",
    [
        (
            "breaks_on_the_third_day",
            r"(?s)At step 3 of an episode, the baseline raised KeyError\(2\).*, line ",
        ),
        ("overshoots_on_the_second_day", "At step 2 of an episode, the baseline's action, 7, does not fit"),
        ("absent", "has no 'absent'"),
    ],
)
def test_a_faulty_rule_is_named_before_training_and_leaves_no_run(tmp_path, rule, words):
    with pytest.raises(UserError, match=words):
        rle.Experiment(shop_with(f"{__name__}:{rule}"), tmp_path).train()
    assert not (tmp_path / "config.yaml").exists()


@pytest.mark.long
def test_check_scores_a_rule_without_tensorflow():
    program = "import sys; sys.modules['tensorflow'] = None; from rl_estimator.cli.main import main; main()"
    flags = ["--env=rl_estimator.envs.applied:Battery", "--set=env.info_metrics={throughput: sum}"]
    flags.append("--baseline=rl_estimator.envs.applied:by_the_clock")
    done = subprocess.run([sys.executable, "-c", program, "check", *flags], cwd=ROOT, capture_output=True)
    # It starts half full, and then fills and empties 40 MWh on each of seven days.
    assert done.returncode == 0 and f"info/throughput {7 * 80 - 20}." in " ".join(
        done.stdout.decode().split()
    )
