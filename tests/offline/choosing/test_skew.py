"""Numbers that span orders of magnitude are learned from on a logarithmic scale."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.model.networks.encoder import filled
from rl_estimator.offline.choosing.skew import with_log_scales
from rl_estimator.offline.log_files import read_log
from rl_estimator.specs import Input
from rl_estimator.system.compat import tf
from tests.combinations.checks import FORMATS, exported
from tests.runs import tables

COLUMNS = ["amount", "age"]


def debts(path, rows):
    """A call pays above an amount of 100, which is the median, and costs below it."""
    random = np.random.default_rng(0)
    size, age, calls = random.normal(size=rows), random.uniform(20, 80, rows), random.integers(2, size=rows)
    age[::10] = np.nan
    reward = calls * size + random.normal(size=rows)
    tables.write(path, [*COLUMNS, "action", "reward"], zip(100 * np.exp(1.5 * size), age, calls, reward))
    return {"data.files": [path], "data.observation": COLUMNS, "data.action": "action"}


def test_only_a_skew_that_the_logarithm_removes_gets_a_scale(tmp_path):
    random = np.random.default_rng(0)
    amounts = random.lognormal(np.log(200), 1, 4000)
    columns = {"amount": amounts, "loss": -amounts, "often_nothing": amounts * (random.random(4000) < 0.5)}
    columns.update(
        rare_flag=1 * (random.random(4000) < 0.02), wait=random.exponential(size=4000), same=[3] * 4000
    )
    rows = zip(*columns.values(), [0, 1] * 2000, amounts)
    path = tables.write(tmp_path / "log.csv", [*columns, "action", "reward"], rows)
    log = read_log([path], rle.load_config({"data.observation": [*columns], "data.action": "action"}))
    assert with_log_scales(log).spec.inputs[0].log_units == pytest.approx([20, 20, 20, 0, 0, 0], rel=0.06)


def test_the_graph_and_numpy_by_hand():
    field = Input("numbers", "box", (2,), "float32", fill=(18.0, 5.0), log_units=(2.0, 0.0))
    rows = np.float32([[0, 0], [-6, -6], [np.nan, np.nan], [2e38, 2e38]])
    expected = [[0, 0], [-np.log(4), -6], [np.log(10), 5], [38 * np.log(10), 2e38]]
    with tf.Graph().as_default(), tf.Session() as session:
        np.testing.assert_allclose(session.run(filled(field, tf.constant(rows))), expected, 1e-6)
    np.testing.assert_allclose(field.filled(rows), expected, 1e-6)


@pytest.mark.long
def test_the_border_is_found_and_outlives_an_export_and_a_warm_start(tmp_path, capsys):
    settings = debts(tmp_path / "log.csv", 4000)
    run = rle.Experiment(settings, tmp_path / "run")
    run.train()
    assert "on a logarithmic scale: amount." in capsys.readouterr().err
    rows = {"amount": [0, 10, 60, 170, 1e3, 1e5], "AGE": [30, None] * 3}
    values = run.policy().predict(rows)["q_values"]
    assert values.argmax(axis=1).tolist() == [0, 0, 0, 1, 1, 1]
    for form in FORMATS:
        (tmp_path / form).mkdir()
        assert exported(run, tmp_path / form, form).act(rows)[0].tolist() == [0, 0, 0, 1, 1, 1]

    more = {"data.observation": COLUMNS[::-1], "data.updates": 1, "agent.learning_rate": 1e-9}
    warm = rle.Experiment({**settings, **more, "train.warm_start_from": tmp_path / "run"}, tmp_path / "warm")
    warm.train()
    np.testing.assert_allclose(warm.policy().predict(rows)["q_values"], values, atol=0.05)
