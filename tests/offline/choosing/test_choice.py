"""What a run chooses from its log, and what its policy is then truly worth."""

import numpy as np
import pytest

import rl_estimator as rle
from benchmarks.logs import deciding, tasks
from benchmarks.logs.policies import table_settings
from rl_estimator.runs.planning import plan_new
from tests.runs import tables

long = pytest.mark.long


def planned(settings):
    return plan_new(rle.load_config(settings))


def paying(path, pay, count=3000):
    random = np.random.default_rng(0)
    x, action = random.uniform(-2, 2, count), random.integers(2, size=count)
    tables.write(path, ["x", "action", "reward"], zip(x, action, pay(x) * action + random.normal(size=count)))
    return {"data": {"files": [path], "observation": "x", "action": "action"}}


def test_the_users_settings_stay_and_one_of_another_algorithm_keeps_that(tmp_path, capsys):
    log = {**tables.offers(tmp_path / "log.csv", 200), "data.updates": 10}
    config = planned({**log, "network.hidden": [3], "agent.support": 0.1}).config
    assert (config.agent.algo, config.network.hidden, config.data.updates) == ("fqi", [3], 10)
    assert "200 episodes" in capsys.readouterr().err  # Before the wait, and not only as training begins.
    assert (config.agent.support, config.data.holdout) == (0.1, 0)
    run = planned({**log, "agent.conservatism": 1})
    assert (run.config.agent.algo, run.read_log().episodes, run.log.unseen.episodes) == ("cql", 160, 40)
    with pytest.raises(rle.UserError, match="without images, items, memory"):
        planned({**log, "agent.algo": "fqi", "network.core": "gru"})


def test_each_step_is_drawn_with_the_weight_of_its_own_probability(tmp_path):
    rows = [[i // 3, i, 0, i % 2, 0.25 * (1 + i % 2), i % 6 == 2] for i in range(60)]
    path = tables.write(tmp_path / "log.csv", ["episode", "x", "action", "reward", "p", "end"], rows)
    data = {"files": [path], "observation": "x", "action": "action", "probability": "p", "terminated": "end"}
    run = planned({"data": {**data, "updates": 2, "last_row": "cut", "guess": True}, "agent.algo": "fqi"})
    replay = run.new_replay(run.read_log())
    items = np.arange(replay.store.written[0] - 1)
    items = items[replay._windows.usable(0 * items, items)]
    batch = replay._windows.gather(0 * items, items)
    np.testing.assert_allclose(batch["importance"], np.where(batch["observation"][..., 0] % 2, 2, 4))


@long
def test_a_network_is_chosen_only_where_a_line_predicts_worse(tmp_path):
    assert planned(paying(tmp_path / "line.csv", lambda x: x / 2)).config.network.hidden == []
    run = rle.Experiment(paying(tmp_path / "wave.csv", lambda x: 2 * np.cos(3 * x)), tmp_path / "run")
    run.train()
    for policy in (run.policy(), rle.load_policy(run.export(tmp_path / "onnx", format="onnx"))):
        assert [policy.act([x])[0] for x in (-1.9, -1, 0, 1, 1.9)] == [1, 0, 1, 0, 1]


@long
def test_a_longer_log_with_little_noise_is_left_to_cql(tmp_path):
    config = planned(tables.steering(tmp_path / "log.csv", tables.by_whole_steps, episodes=200)).config
    assert (config.agent.algo, config.data.holdout) == ("cql", 0.2)


@long
@pytest.mark.parametrize(
    "name, least",
    [("OffersCautious", 0.02), ("OffersUniform", 0.021), ("OffersRule", 0.0222), ("RetentionCautious", 322)],
)
def test_rare_rewards_and_timid_loggers_are_learned_from_and_the_gain_is_told_truly(tmp_path, name, least):
    task = getattr(tasks, name)()
    run = rle.Experiment({"data": table_settings(name, tmp_path, 101)}, tmp_path / "run")
    low, high = run.train()["estimated_gain_ci95"]
    value = tasks.true_value(task, deciding.acting(task, run.policy()), 0.99)
    assert value > least and low <= value - tasks.true_value(task, None, 0.99) <= high
