"""Runs on logs, with no environment: they learn, resume exactly, and export the user's own words."""

import json

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.registries import import_gym
from tests.policies.serving.clients import serving
from tests.runs import tables
from tests.runs.walks import AfterRound, everything
from tests.support import tiny

gym = import_gym()


@pytest.mark.long
def test_a_table_of_words_is_learned_and_shipped_in_those_words(tmp_path, command):
    path = tables.offers(tmp_path / "offers.csv")["data"]["files"][0]
    columns = ["--set=data.observation=[region, age]", "--set=data.action=offer", "--set=data.updates=300"]
    done = command("train", f"--data={path}", *columns, f"--model_dir={tmp_path / 'run'}")
    assert done.error is None
    assert "900 episodes and 900 steps" in done.err and "one of boots, coat, hat" in done.err
    run = rle.Experiment(None, tmp_path / "run")
    assert run.config.agent.algo == "fqi"
    path.unlink()  # An export needs no log.
    exports = [run.export(tmp_path / form, format=form) for form in ("saved_model", "onnx")]
    for policy in (run.policy(), *map(rle.load_policy, exports)):
        chosen = {region: policy.act({"region": region, "age": 40})[0] for region in tables.OFFERS}
        assert chosen == tables.OFFERS
    assert policy.act({"region": "east", "age": 40})[0] in tables.OFFERS.values()
    for folder in ("saved_model", "onnx"):
        with serving(tmp_path / folder) as client:
            answer = client.predict({"observation": [[40], [40]], "observation_region": ["south", "west"]})
        assert answer["action"].tolist() == ["hat", "boots"]


@pytest.mark.long
@pytest.mark.parametrize("algo", [None, "td3_bc"])
def test_random_pushes_teach_the_way_to_the_middle(tmp_path, algo):
    log = tables.steering(tmp_path / "log.csv", tables.at_random)
    run = rle.Experiment({**log, "agent.algo": algo, "data.updates": 1000}, tmp_path / "run")
    assert run.train()["updates"] == 1000 and run.config.agent.algo == (algo or "iql")
    policy = run.policy()
    assert policy.act([1.5])[0] < -0.35 and policy.act([-1.5])[0] > 0.35


@pytest.mark.long
@pytest.mark.parametrize(
    "algo, choose, more",
    [
        ("td3_bc", tables.at_random, {"replay.prioritized": True}),
        ("cql", tables.by_whole_steps, {"network.core": "gru", "replay.sequence_length": 4}),
        ("iql", tables.by_whole_steps, {"env.frame_stack": 2}),
        ("fqi", tables.by_whole_steps, {}),
        ("cql", tables.by_whole_steps, {"data.holdout": 0.3}),
        ("bc", tables.at_random, {"network.core": "gtrxl", "replay.sequence_length": 4}),
    ],
)
def test_it_resumes_exactly_and_only_on_the_same_steps(tmp_path, algo, choose, more):
    path = tmp_path / "log.csv"
    settings = tables.brief(tables.steering(path, choose), **{"agent.algo": algo, **more})
    rle.Experiment(settings, tmp_path / "whole").train()
    assert rle.Experiment(settings, tmp_path / "parts").train([AfterRound(3)])["updates"] == 6
    tables.steering(path, choose, episodes=59)
    with pytest.raises(rle.UserError, match="other steps than this run began on"):
        rle.Experiment(settings, tmp_path / "parts").train()
    tables.steering(path, choose)
    run = rle.Experiment(None, tmp_path / "parts")
    run.train()
    assert everything(tmp_path / "parts") == everything(tmp_path / "whole")
    exported = rle.load_policy(run.export(tmp_path / "export"))
    actions = [policy.act([1.0], policy.initial_state())[0] for policy in (exported, run.policy())]
    np.testing.assert_allclose(*actions, atol=1e-6)


def test_evaluate_gives_the_tables_own_return(tmp_path):
    rows = [[episode, age, age % 2, 10 * episode + age] for episode in range(2) for age in range(1, 4)]
    path = tables.write(tmp_path / "log.csv", ["episode", "age", "action", "reward"], rows)
    data = {"files": [path], "observation": "age", "action": "action", "last_row": "cut"}
    run = rle.Experiment(tables.brief({"data": data}), tmp_path / "run")
    run.train()
    for estimate in (False, True):
        found = run.evaluate(data=path, estimate=estimate)
        assert (found["return_mean"], found["return_std"], found["length_mean"]) == (21, 15, 2)


@pytest.mark.long
def test_the_result_counts_the_logs_rows_and_a_resume_needs_the_same_ones(tmp_path):
    def settings(episodes):
        return tables.brief(tables.steering(tmp_path / "log.csv", tables.at_random, episodes=episodes))

    assert rle.Experiment(settings(5), tmp_path / "run").train([AfterRound(3)])["log_rows"] == 55
    with pytest.raises(rle.UserError, match="other steps than this run began on"):
        rle.Experiment(settings(4), tmp_path / "run").train()
    for _ in ("resumed", "finished"):
        assert rle.Experiment(settings(5), tmp_path / "run").train()["log_rows"] == 55


@pytest.mark.long
def test_offers_that_pay_only_in_the_last_row_are_made(tmp_path):
    rows = []
    for customer, offers in enumerate(np.random.default_rng(0).integers(2, size=(400, 3)).tolist()):
        for month, offer in enumerate(offers):
            rows.append(
                [customer, month, sum(offers[:month]), offer, 20 * sum(offers) * (month == 2) - offer]
            )
    path = tables.write(tmp_path / "log.csv", ["episode", "month", "made", "offer", "reward"], rows)
    data = {"files": [path], "observation": ["month", "made"], "action": "offer", "updates": 1000}
    with pytest.raises(rle.UserError, match="data.last_row"):
        rle.Experiment({"data": data}, tmp_path / "run").train()
    run = rle.Experiment({"data": {**data, "last_row": "terminated"}}, tmp_path / "run")
    run.train()
    assert [run.policy().act([month, month])[0] for month in range(3)] == [1, 1, 1]


def test_iql_looks_far_ahead_where_long_episodes_end_early(tmp_path):
    def view(lengths, terminated=True, **chosen):
        log = tables.falls(tmp_path / "log.csv", lengths, terminated)
        agent = rle.Experiment({**log, "agent": chosen}, tmp_path / "run").config.agent
        return agent.discount, agent.n_step

    usual, far = view([30, 40]), view([400, 600])
    assert far[0] > usual[0] and far[1] > usual[1]
    views = [view([steps - 50, steps + 50]) for steps in (150, 250, 340, 360, 500)]
    assert views == [(0.9933, 2), (0.996, 4), (0.9971, 6), (0.9972, 6), far] and far == (0.998, 10)
    assert view([400, 600], terminated=False) == usual
    assert view([600, 600]) == usual  # A clock ended both.
    assert view([400, 600], n_step=2) == (far[0], 2)
    assert view([400, 600], discount=0.9) == (0.9, usual[1])
    assert view([400, 600], algo="td3_bc") == view([30, 40], algo="td3_bc")


@pytest.mark.long
def test_the_far_view_lasts_through_a_resume(tmp_path):
    settings = tables.brief(tables.falls(tmp_path / "log.csv", [400, 600]))
    whole = rle.Experiment(settings, tmp_path / "whole")
    whole.train()
    rle.Experiment(settings, tmp_path / "parts").train([AfterRound(3)])
    resumed = rle.Experiment(settings, tmp_path / "parts")
    resumed.train()
    assert resumed.config.agent.n_step == whole.config.agent.n_step > 1
    assert everything(tmp_path / "parts") == everything(tmp_path / "whole")


class Steering(gym.Env):
    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(1, np.float32), 0.0, False, self.steps == 10, {}


@pytest.mark.long
@pytest.mark.parametrize("before, after", [("iql", None), ("td3_bc", "td3"), ("bc", None)])
def test_it_goes_on_in_an_environment_by_a_warm_start(tmp_path, before, after):
    log = tables.steering(tmp_path / "log.csv", tables.at_random)
    old = rle.Experiment(tables.brief(log, **{"agent.algo": before}), tmp_path / "old", env_fn=Steering)
    old.train()
    frozen = {"agent.learning_rate": 1e-12, "agent.actor_learning_rate": 1e-12}
    settings = {"train.warm_start_from": old.model_dir, "network.normalize_observations": True, **frozen}
    new = rle.Experiment(tiny(None, after, settings), tmp_path / "new", env_fn=Steering)
    assert new.train()["env_steps"] == 160
    np.testing.assert_allclose(new.policy().act([1.0])[0], old.policy().act([1.0])[0], atol=0.02)


@pytest.mark.long
def test_several_seeds_have_a_report_and_an_estimate(tmp_path, command):
    path = tables.offers(tmp_path / "offers.csv")["data"]["files"][0]
    columns = ["--set=data.observation=[region, age]", "--set=data.action=offer", "--set=data.updates=300"]
    folder = f"--model_dir={tmp_path / 'runs'}"
    assert command("train", f"--data={path}", *columns, folder, "--seeds=1,2").error is None
    lines = command("evaluate", folder, f"--data={path}", "--estimate", "--json").out.splitlines()
    scores = json.loads(lines[-1])
    assert scores["estimated_return"] == pytest.approx(10, abs=0.3)
    assert command("report", tmp_path / "runs", f"--out={tmp_path / 'report.html'}").error is None
    assert "<td>seed</td><td>1, 2</td>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"train.env_steps": 500}, "data.updates=500"),
        ({"agent.algo": "ppo"}, "not from logs"),
        ({"agent.algo": "cql"}, "Use --algo=iql"),
        ({"train.stop_at_return": 1}, "Give an environment with --env"),
        ({"distributed.actors": 2}, "collects nothing"),
        ({"data.observation": []}, "The columns are: episode, place, push, reward"),
    ],
)
def test_what_makes_no_sense_on_logs_is_refused(tmp_path, settings, message):
    log = tables.steering(tmp_path / "log.csv", tables.at_random, episodes=3)
    with pytest.raises(rle.UserError, match=message):
        rle.Experiment(rle.load_config(log, settings), tmp_path / "run").train()
    assert not (tmp_path / "run").exists()
