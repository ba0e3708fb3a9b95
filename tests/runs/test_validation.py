"""Evaluation on another environment than training's, and the user's own metrics."""

import json
import shutil

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.info_metrics import InfoTally, info_means
from rl_estimator.errors import UserError, number
from rl_estimator.runs.reports.report import write_report
from rl_estimator.system.compat import tf
from tests.runs.shop import SHOP, shop_settings
from tests.runs.walks import AfterRound, contents, everything, metrics


def test_training_is_judged_on_the_validation_period_and_learns_on_its_own(shop_run):
    assert {line["info/bonus"] for line in metrics(shop_run, "train")} == {0}
    for line in metrics(shop_run, "eval"):
        assert (line["info/bonus"], line["length_mean"]) == (100, 9)
        assert line["return_mean"] > 800 and line["random_return"] > 800  # Chance is measured there too.


@pytest.mark.long
def test_evaluate_takes_the_validation_period_unless_told_otherwise(shop_run, command):
    def scored(*flags):
        done = command("evaluate", f"--model_dir={shop_run}", "--episodes=2", "--json", *flags)
        result = json.loads(done.out)
        return result["info/bonus"], result["length_mean"]

    before = contents(shop_run)
    assert scored() == (100, 9)
    assert scored("--set=env.kwargs.bonus=7") == (7, 9)
    assert scored("--env=tests.runs.shop:Branch") == (0, 5)  # With env.kwargs, but not eval.env_kwargs.
    assert contents(shop_run) == before


def test_a_run_from_env_fn_is_scored_on_a_named_environment_with_its_own_time_limit(twin_folder):
    run = rle.Experiment(None, twin_folder)
    overrides = {"env.id": "tests.runs.walk:Walk", "env.kwargs.length": 50, "env.max_episode_steps": 20}
    assert run.evaluate(2, overrides=overrides)["length_mean"] == 20
    with pytest.raises(UserError, match="env_fn"):
        run.evaluate(2)


@pytest.mark.parametrize(
    "flag, words",
    [
        ("--env=CartPole-v1", "env.kwargs do not fit"),
        ("--set=env.kwargs.choices=4", "action has the values [0 to 2] against [0 to 3]"),
        ("--set=env.kwargs.bonsu=4", "It takes: bonus"),
        ("--set=agent.discount=0.5", "cannot change agent.discount"),
        ("--set=env.frame_stack=2", "cannot change env.frame_stack"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(shop_run, command, flag, words):
    assert words in command("evaluate", f"--model_dir={shop_run}", flag).error


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"eval.env_kwargs.choices": 4}, "eval.env_kwargs.*other spaces"),
        ({"eval.env_kwargs.bonsu": 4}, "eval.env_kwargs.*bonsu"),
        ({"env.info_metrics.sales": "total"}, "'total' is not a way to reduce 'sales'"),
        ({"env.info_metrics": {"sales:sum": None}}, "'sales:sum' needs a space after its colon"),
        ({"env.info_metrics.caf\udce9": "m\udce9dian"}, "is not a way to reduce 'caf"),
        ({"env.info_metrics": ["sales"]}, "Write a mapping"),
    ],
)
def test_bad_settings_are_refused_before_the_first_step(tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        rle.Experiment(rle.load_config(shop_settings(), settings), tmp_path).train()
    assert not (tmp_path / "metrics.jsonl").exists()


def test_each_reduction_by_hand():
    tally = InfoTally({how: how for how in ("last", "sum", "mean", "min", "max")})
    for value in (np.float32(2), None, np.array([-3]), True, 8, 2.0):
        values = tally.add(dict.fromkeys(("last", "sum", "mean", "min", "max"), value))
    assert (values.pop("step/sum"), values.pop("step/mean")) == (2, 2)
    assert values == {"info/last": 2, "info/sum": 10, "info/mean": 2, "info/min": -3, "info/max": 8}
    tally.begin_episode()
    silent = tally.add({})
    assert info_means([silent]) == {}
    assert info_means([values, silent]) == {**values, "info/sum": 5}


@pytest.mark.parametrize("odd, kept", [(np.nan, {}), (np.inf, {"info/min": 1})])
def test_a_value_that_is_not_finite_is_never_averaged_away(odd, kept, caplog):
    ways = ("last", "sum", "mean", "min", "max")
    tally, episodes = InfoTally({how: how for how in ways}), []
    for steps in ([1, odd, 3], [1, 2, 3]):
        tally.begin_episode()
        episodes.append([tally.add(dict.fromkeys(ways, value)) for value in steps][-1])
    assert info_means(episodes) == {"info/last": 3, **kept}
    assert "info/sum is not reported here" in caplog.text


@pytest.mark.parametrize("value", ["3", np.zeros(2), {"a": 1}])
def test_a_value_that_is_no_number_is_named(value):
    with pytest.raises(UserError, match=r"info\['sales'\]"):
        InfoTally({"sales": "sum"}).add({"sales": value})


def test_the_metrics_reach_the_log_tensorboard_and_the_sentence(shop_run, command):
    for line in metrics(shop_run):
        assert line["info/sales"] == pytest.approx(line["return_mean"])
        assert line["info/day"] == pytest.approx((line["length_mean"] + 1) / 2)
    (events,) = shop_run.glob("events.*")
    tags = {value.tag for event in tf.train.summary_iterator(str(events)) for value in event.summary.value}
    assert {"train/info/sales", "eval/info/sales"} <= tags
    assert "info/bonus 100" in command("evaluate", f"--model_dir={shop_run}", "--episodes=2").out


@pytest.mark.long
def test_a_misspelt_key_is_warned_of_and_not_reported_as_zero(tmp_path, caplog):
    run = rle.Experiment(shop_settings({"env.info_metrics": {"sails": "sum"}}), tmp_path)
    run.train()
    assert caplog.text.count("env.info_metrics names sails") == 1
    assert not any("info/sails" in line for line in [*metrics(tmp_path), run.evaluate(2)])
    assert caplog.text.count("env.info_metrics names sails") == 2


@pytest.mark.long
def test_a_run_stopped_inside_an_episode_resumes_exactly_also_in_workers(tmp_path, shop_run):
    rle.Experiment(shop_settings(), tmp_path).train(hooks=[AfterRound(2)])
    rle.Experiment({"env.workers": True}, tmp_path).train()
    assert everything(tmp_path) == everything(shop_run)


def test_a_stock_estimator_evaluates_on_the_validation_period(shop_run, tmp_path):
    parts = rle.EstimatorParts({"env.id": SHOP}, shop_run)
    estimator = tf.estimator.Estimator(parts.model_fn, str(tmp_path))
    scores = estimator.evaluate(
        parts.eval_input_fn, checkpoint_path=tf.train.latest_checkpoint(str(shop_run))
    )
    assert scores["return_mean"] == pytest.approx(metrics(shop_run, "eval")[-1]["return_mean"])


def test_the_report_shows_the_metrics_and_keeps_their_names_as_text(tmp_path, shop_run):
    shutil.copytree(shop_run, tmp_path / "run")
    log = tmp_path / "run" / "metrics.jsonl"
    name = next(key for key in metrics(tmp_path / "run", "eval")[-1] if key.startswith("info/"))
    latest = metrics(tmp_path / "run", "eval")[-1][name]
    log.write_text(log.read_text().replace(name, "info/<b>own</b>"))
    page = write_report([tmp_path / "run"], tmp_path / "report.html").read_text()
    assert "Evaluation: &lt;b&gt;own" in page and "<b>" not in page
    assert f"<td>{number(latest)}</td>" in page.partition("Your metrics")[2].partition("</table>")[0]
