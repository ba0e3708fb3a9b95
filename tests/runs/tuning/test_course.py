"""What a study runs, in which order, and what it concludes from scores that are known."""

import itertools
import json
import math
import sys

import pytest

import rl_estimator as rle
from rl_estimator.runs.jobs import Ending
from rl_estimator.storage.run_folder import RunFolder
from tests.runs import tables
from tests.runs.reports.test_report import Page

POOR = {"env.id": "CartPole-v1", "train.env_steps": 300, "agent.learning_rate": 1e-6}
RATES = {"agent.learning_rate": {"low": 1e-5, "high": 1e-1, "log": True}}
STEPS = {"agent.n_step": [1, 2, 4]}


def peak(config):
    """0 at a learning rate of 0.001, and -1 for each factor of ten away from it."""
    return -abs(math.log10(config.agent.learning_rate) + 3)


def test_the_untuned_settings_go_first_and_the_winner_meets_them_on_seeds_that_chose_nothing(
    scripted, tmp_path
):
    scripted.score = peak
    result = rle.tune(POOR, tmp_path, 20, RATES)

    configs = [rle.load_config(job.settings) for job in scripted.jobs]
    search, choice, test = configs[:20], configs[20:29], configs[29:]
    assert search[0].agent.learning_rate == 1e-6
    assert {c.agent.learning_rate for c in choice} == {
        c.agent.learning_rate for c in sorted(search, key=peak)[-3:]
    }
    assert [c.seed for c in test] == 2 * result["seeds"] and len(set(result["seeds"])) == 5
    assert not {c.seed for c in search + choice} & set(result["seeds"])
    assert not {c.seed for c in search} & {c.seed for c in choice}
    assert [bool(job.arguments["rivals"]) for job in scripted.jobs] == [False] + 19 * [True] + 19 * [False]

    best = rle.load_config(tmp_path / "best.yaml")
    assert (best.env.id, best.train.env_steps, best.agent.algo) == ("CartPole-v1", 300, "dqn")
    assert peak(best) == max(map(peak, search)) > -0.15
    assert result["real_gain"] and result["gain_mean"] == pytest.approx(peak(best) + 3)


@pytest.mark.long
def test_a_trial_that_was_only_lucky_does_not_win(scripted, tmp_path):
    scripted.score = lambda c: 100 if (c.seed, c.agent.n_step) == (1000, 1) else c.agent.n_step
    result = rle.tune(POOR, tmp_path, 4, STEPS)
    assert result["changes"] == {"agent.n_step": 4} and result["gain_mean"] == 1


@pytest.mark.long
def test_a_winner_that_loses_the_test_leaves_the_untuned_settings(scripted, command, tmp_path):
    scripted.score = lambda c: (c.agent.n_step == 3) == (c.seed > 1100)
    (tmp_path / "space.yaml").write_text("agent:\n  n_step: [1, 2, 4]\n")
    flags = [f"--model_dir={tmp_path / 'study'}", f"--space={tmp_path / 'space.yaml'}"]
    done = command("tune", *flags, "--env=CartPole-v1", "--set=distributed.parallel_seeds=true")
    assert done.error is None and done.out.startswith("Tuning found no real gain.\n")
    assert "a gain of -1," in done.out and "best.yaml holds the untuned settings." in done.out
    assert "ends after 4 trials: the space has nothing new" in done.err
    best = rle.load_config(tmp_path / "study" / "best.yaml")
    assert best.agent.n_step == 3 and not best.distributed.parallel_seeds


@pytest.mark.long
def test_a_study_that_is_cut_anywhere_ends_as_an_undisturbed_one(scripted, tmp_path):
    scripted.score = peak
    whole = rle.tune(POOR, tmp_path / "whole", 12, RATES, reruns=2)
    runs = len(scripted.jobs)

    def cut_every_third(config):
        if len(scripted.jobs) % 3 == 0:
            raise KeyboardInterrupt
        return peak(config)

    scripted.score, scripted.jobs, resumed, cuts = cut_every_third, [], None, 0
    while resumed is None:
        try:
            resumed = (
                rle.tune(None, tmp_path / "cut")
                if cuts
                else rle.tune(POOR, tmp_path / "cut", 12, RATES, reruns=2)
            )
        except KeyboardInterrupt:
            cuts += 1
    assert {**resumed, "best_config": ""} == {**whole, "best_config": ""}
    assert cuts > 5 and len(scripted.jobs) == runs + cuts


@pytest.mark.long
def test_the_same_command_trains_nothing_again_and_more_trials_go_on(scripted, command, tmp_path):
    scripted.score = peak
    flags = ["tune", f"--model_dir={tmp_path}", "--config=dqn_cartpole", "--json"]
    first = command(*flags, "--trials=3").out
    scripted.jobs = []
    assert command(*flags, "--trials=3").out == first and not scripted.jobs
    more = json.loads(command("tune", f"--model_dir={tmp_path}", "--trials=5", "--json").out)
    assert more["trials"][:3] == json.loads(first)["trials"] and len(more["trials"]) == 5

    stored = (tmp_path / "study.json").read_text()
    assert "train.env_steps: 25000 in the study, 9 now" in command(*flags, "--env_steps=9").error
    assert "episodes: 30 in the study" in command(*flags, "--episodes=9").error
    with pytest.raises(rle.UserError, match="space: "):
        rle.tune(None, tmp_path, space=STEPS)
    for name in ("train", "evaluate"):
        assert "holds a study" in command(name, f"--model_dir={tmp_path}").error
    with RunFolder(tmp_path).locked():
        assert "Another trainer" in command(*flags).error
    assert (tmp_path / "study.json").read_text() == stored


@pytest.mark.long
def test_when_every_trial_fails_it_gives_up_soon_and_a_mended_command_starts_anew(scripted, tmp_path):
    scripted.score = lambda config: Ending("No licence.")
    with pytest.raises(rle.UserError, match=r"All 5 trials failed.*\n  trial 0: No licence"):
        rle.tune(POOR, tmp_path, 30)
    scripted.score = peak
    assert len(rle.tune({**POOR, "env.id": "Acrobot-v1"}, tmp_path, 2)["trials"]) == 2
    assert RunFolder(tmp_path / "trials" / "0").config().env.id == "Acrobot-v1"


@pytest.mark.long
@pytest.mark.parametrize(  # The outage comes at once, in the search, in the choice or in the test.
    "cause, runs_before",
    list(itertools.product(["server", "disk"], [0, 1, 5, 9])),
)
def test_an_outage_spends_no_run(scripted, tmp_path, cause, runs_before):
    def score(config):
        if len(scripted.jobs) <= runs_before:
            return peak(config)
        scripted.outage = "It is down." if cause == "server" else None  # A short run may still fit the disk.
        return Ending("It is down.", is_outage=cause == "disk")

    def tune(name):
        return {**rle.tune(POOR, tmp_path / name, 4, RATES, reruns=2), "best_config": ""}

    scripted.score = score
    for _ in range(2):
        with pytest.raises(rle.UserError, match="(?s)It is down.*same command"):
            tune("cut")
    assert len(scripted.jobs) == runs_before + 2 and not (tmp_path / "cut" / "best.yaml").exists()
    scripted.score, scripted.outage = peak, None
    assert tune("cut") == tune("whole")


@pytest.mark.long
def test_settings_are_blamed_only_for_two_failures_and_the_next_command_tries_them_again(scripted, tmp_path):
    def score(config):
        return Ending("Oops.") if config.agent.n_step == 4 or len(scripted.jobs) == 1 else config.agent.n_step

    scripted.score = score
    trials = rle.tune(POOR, tmp_path, 4, STEPS)["trials"]
    assert [trial["changes"] for trial in trials if trial["state"] != "finished"] == [{"agent.n_step": 4}]
    scripted.score = lambda config: config.agent.n_step
    result = rle.tune(POOR, tmp_path, 4, STEPS)
    assert result["changes"] == {"agent.n_step": 4} and not any(t["failure"] for t in result["trials"])


@pytest.mark.long
def test_no_run_joins_a_study_on_a_log_that_was_replaced(scripted, tmp_path):
    log, study = tmp_path / "log.csv", tmp_path / "study"

    def write(reward):
        tables.write(
            log, [*"abcd", "push", "reward"], [[0.1, 0.2, 0.3, n / 9, n % 2, reward] for n in range(9)]
        )

    def replace_the_log(config):
        write(2)
        return 0

    write(1)
    config = {"env.id": "CartPole-v1", "data": {"files": [log], "observation": [*"abcd"], "action": ["push"]}}
    scripted.score = replace_the_log
    for _ in range(2):  # While it runs, and then before anything starts.
        with pytest.raises(rle.UserError, match="the steps in the logs"):
            rle.tune(config, study, 2, STEPS)
    assert len(scripted.jobs) == 2
    write(1)
    scripted.score = lambda config: 0
    assert [trial["state"] for trial in rle.tune(None, study)["trials"]] == ["finished"] * 2


def test_no_run_of_a_study_publishes_and_best_yaml_takes_no_folder_over(scripted, tmp_path):
    served = tmp_path / "served"
    (served / "1").mkdir(parents=True)
    result = rle.tune({**POOR, "checkpoint.export_best_to": served}, tmp_path / "study", 2, STEPS, reruns=2)
    assert {job.settings["checkpoint.export_best_to"] for job in scripted.jobs} == {None}
    with pytest.raises(rle.UserError, match="exports that this run did not publish"):
        rle.Experiment(result["best_config"], tmp_path / "best").train()


@pytest.mark.long
def test_a_killed_run_resumes_once(scripted, tmp_path):
    def score(config):
        is_killed = config.agent.n_step == 4 or len(scripted.jobs) == 1
        return Ending("Killed.", was_killed=True) if is_killed else 0

    scripted.score = score
    trials = rle.tune(POOR, tmp_path, 4, STEPS)["trials"]
    assert [trial["changes"] for trial in trials if trial["state"] != "finished"] == [{"agent.n_step": 4}]
    assert [job.settings.get("agent.n_step") for job in scripted.jobs].count(4) == 2


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--trials=3"], "Give --env"),
        (["--env=CartPol-v1"], "Did you mean CartPole-v1?"),
        (["--env=CartPole-v1", "--algo=td3"], "needs continuous actions"),
        (["--env=CartPole-v1", "--trials=1"], "from 2 to 1,000"),
        (["--env=CartPole-v1", "--reruns=1"], "from 2 to 100"),
        (["--env=CartPole-v1", "--space=missing.yaml"], "missing.yaml"),
        (["--env=__main__:Mine"], "cannot import"),
    ],
)
def test_what_every_trial_would_refuse_is_refused_before_any_starts(command, tmp_path, flags, message):
    assert message in command("tune", f"--model_dir={tmp_path / 'study'}", *flags).error
    assert not (tmp_path / "study").exists()


def test_a_folder_that_is_not_a_sound_study_is_left_alone(tmp_path):
    for name, message in (
        ("notes.txt", "not a run's"),
        ("seeds.json", "not a study"),
        ("study.json", "damaged"),
    ):
        (tmp_path / name).write_text("{}")
        with pytest.raises(rle.UserError, match=message):
            rle.tune(POOR, tmp_path)
        assert (tmp_path / name).read_text() == "{}"


def test_without_optuna_it_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(rle.UserError, match=r"pip install .*\[tune\]"):
        rle.tune(POOR, tmp_path)


@pytest.mark.long
def test_the_report_shows_a_study_while_it_runs_and_when_it_has_ended(scripted, command, tmp_path):
    study, page = tmp_path / "study", tmp_path / "page.html"

    def score(config):
        if scripted.jobs[-1].model_dir.endswith("trials/2"):
            assert command("report", study, f"--out={page}").error is None
            assert "There is no verdict yet. 2 of 4 trials have ended." in page.read_text()
        endings = {1: Ending("<script>oops</script>"), 2: Ending(result={"state": "pruned"})}
        return endings.get(config.agent.n_step, config.agent.n_step)

    scripted.score = score
    result = rle.tune(POOR, study, 4, STEPS, reruns=2)
    assert page.exists() and command("report", study, f"--out={page}").error is None
    shown = Page(page)
    assert "Tuning found a real gain." in page.read_text() and "script" not in shown.tags
    assert shown.row("0 (untuned)") == [["3", "3"], ["3", "3", ""]]
    assert shown.row(str(result["winner"])) == [["4", "4"], ["4", "4", ""]]
    rows = [row[1:] for row in shown.rows]
    assert ["failed", "1", "<script>oops</script>"] in rows and ["pruned", "2", "At step 200."] in rows
    assert {"Score, by trial", "Score, by agent.n_step", "Evaluation return"} <= set(shown.captions)
    assert shown.row("study: untuned")[0][0] == shown.row(f"study: trial {result['winner']}")[0][0] == "2"
