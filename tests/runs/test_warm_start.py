"""A new run that starts from another's best checkpoint."""

import shutil

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.system.compat import tf
from tests.runs import dosing, shop, tables
from tests.runs.walks import AfterRound, checkpoints, everything, experiment, metrics, saved_steps
from tests.support import cases, checkpoint_values

# None of the algorithm's or the network's settings, which must come along.
NEW = {
    **{key: value for key, value in shop.shop_settings().items() if not key.startswith("network.")},
    "env.kwargs": {"days": 6, "bonus": -3},
    "eval.env_kwargs": {},
    "seed": 1,
}


def warm(folder, source, overrides=None):
    return rle.Experiment(rle.load_config({**NEW, "train.warm_start_from": source}, overrides), folder)


def at_first_evaluation(record):
    return record["kind"] == "eval"


def trained(folder, overrides, algo=None):
    rle.Experiment(shop.shop_settings(overrides, algo), folder).train()
    return folder


@pytest.fixture(scope="module")
def td3_run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("td3"), {"env.kwargs.choices": 0, "agent.discount": 0.7}, "td3")


def test_weights_and_statistics_carry_over_and_counters_do_not(tmp_path, stopped):
    settings = {
        "env.id": "tests.runs.walk:Walk",
        "train.warm_start_from": stopped,
        "eval.episodes": 2,
        "train.env_steps": 100,
    }
    result = rle.Experiment(settings, tmp_path / "new").train(callback=at_first_evaluation)
    # Its own warm-up, in episodes of 13 steps.
    assert (result["env_steps"], result["updates"], result["episodes"]) == (100, 0, 7)
    old_best = max(metrics(stopped, "eval"), key=lambda line: line["return_mean"])
    assert result["best"]["return_mean"] == old_best["return_mean"]
    (best,) = (path for path in checkpoints(stopped) if int(path.name[:10]) == old_best["env_steps"])
    assert old_best["env_steps"] < saved_steps(stopped)[-1]
    new = checkpoint_values(tmp_path / "new")
    carried = [name for name in new if name.startswith(("online/", "target/", "statistics/"))]
    assert len({name.split("/")[0] for name in carried}) == 3
    for name, value in new.items():
        expected = tf.train.load_variable(str(best / "model.ckpt"), name) if name in carried else 0 * value
        if name == "statistics/observation/count":  # Raised, so that warm-up's rows hardly move the policy.
            assert value >= expected > 0
        else:
            np.testing.assert_array_equal(value, expected, name)


@pytest.mark.long
def test_the_algorithms_settings_come_along_unless_set_and_the_others_do_not(tmp_path, td3_run):
    settings = {"env.id": shop.SHOP, "env.kwargs.choices": 0, "train.warm_start_from": td3_run}
    config = rle.Experiment({**settings, "agent.learning_rate": 1e-4}, tmp_path).config
    assert (config.agent.algo, config.network.hidden, config.agent.discount) == ("td3", [8], 0.7)
    assert (config.agent.learning_rate, config.exploration.noise_scale) == (1e-4, 0.2)
    assert (config.env.kwargs, config.env.info_metrics, config.eval.env_kwargs) == ({"choices": 0}, {}, {})
    assert config.train.env_steps == config.agent.schedule_steps == 100_000


@pytest.mark.parametrize(
    "overrides", cases(quick=[{}], long=[{"env.kwargs.choices": 0, "agent.algo": "ddpg"}])
)
def test_the_first_actions_are_the_old_policys(tmp_path, shop_run, td3_run, overrides):
    source = td3_run if overrides else shop_run
    shop.PLAYED.clear()
    warm(tmp_path, source, {**overrides, "env.kwargs.noted": True, "eval.every_steps": 0}).train()
    policy = rle.load_policy(source)
    agrees = [np.allclose(policy.act(seen)[0], action, atol=1e-5) for seen, action in shop.PLAYED]
    assert all(agrees[:64]) and not all(agrees)


@pytest.mark.long
def test_it_resumes_exactly_from_step_zero_on_without_the_old_folder(tmp_path, shop_run):
    source = shutil.copytree(shop_run, tmp_path / "old")
    warm(tmp_path / "straight", source).train()
    warm(tmp_path / "stopped", source).train(callback=at_first_evaluation)
    shutil.rmtree(source)
    warm(tmp_path / "stopped", source).train(hooks=[AfterRound(1)])
    warm(tmp_path / "stopped", source).train()
    assert everything(tmp_path / "stopped") == everything(tmp_path / "straight")
    assert [line["env_steps"] for line in metrics(tmp_path / "stopped", "eval")] == [0, 80, 160]


@pytest.mark.long
def test_a_crash_in_the_first_round_already_leaves_the_weights_in_the_new_folder(tmp_path, shop_run):
    with pytest.raises(ZeroDivisionError):
        warm(tmp_path, shop_run).train(hooks=[AfterRound(1, lambda context: 1 / 0)])
    assert saved_steps(tmp_path) == [0]


@pytest.mark.long
def test_a_part_that_the_policy_does_not_need_may_start_anew(tmp_path, caplog):
    settings = {"env.kwargs.choices": 0}
    source = trained(tmp_path / "old", settings, "ddpg")
    with caplog.at_level("INFO", "rl_estimator"):
        run = warm(tmp_path / "new", source, {**settings, "agent.algo": "td3", "agent.twin_critics": True})
        run.train(callback=at_first_evaluation)
    assert "start anew: online/critic_1." in caplog.text


@pytest.mark.parametrize(
    "overrides, words",
    cases(
        quick=[
            (
                {"network.hidden": [9]},
                r"kernel: \[21, 8\] in the old run, \[21, 9\] in the new.*network.hidden",
            )
        ],
        long=[
            ({"env.kwargs.choices": 0}, r"dimensions were \[action\], and are \[\].*old spaces"),
            ({"exploration.kind": "noisy_net"}, "deviation: absent in the old run.*exploration.kind"),
            ({"network.layer_norm": False}, "absent in the new.*network.layer_norm: True"),
            ({"network.normalize_observations": False}, "statistics/.*absent in the new"),
            (
                {"agent.algo": "reinforce", "train.updates": 1, "train.warmup_steps": 0},
                "starts from one of dqn",
            ),
            ({"train.warm_start_from": "absent"}, "train.warm_start_from: .*absent holds no run"),
        ],
    ),
)
def test_what_does_not_fit_is_named_and_no_run_is_left(tmp_path, shop_run, overrides, words):
    with pytest.raises(UserError, match=f"(?s){words}"):
        warm(tmp_path, shop_run, overrides).train()
    assert not (tmp_path / "run.json").exists()


def test_a_run_that_has_begun_cannot_be_warm_started(stopped, shop_run):
    with pytest.raises(UserError, match="(?s)train.warm_start_from.*new --model_dir"):
        rle.Experiment({"train.warm_start_from": shop_run}, stopped)


@pytest.mark.long
def test_a_seed_that_is_added_later_starts_warm_too(tmp_path, shop_run, command):
    flags = [f"--env={shop.SHOP}", "--env_steps=100", f"--set=train.warm_start_from={shop_run}"]
    assert command("train", f"--model_dir={tmp_path}", "--seeds=1", *flags).error is None
    assert command("train", f"--model_dir={tmp_path}", "--seeds=2").error is None
    first, second = (rle.Experiment(None, tmp_path / f"seed_{seed}").config for seed in (1, 2))
    assert second.network.hidden == [8] and {**first.flat(), "seed": 2} == second.flat()


def dosing_run(folder, task, source=None, **settings):
    task = {"env.id": dosing.DOSING, "env.kwargs": task, "train.warm_start_from": source, "train.xla": False}
    run = rle.Experiment({**task, "train.env_steps": 4000, "eval.every_steps": 2000, **settings}, folder)
    run.train()
    return run


@pytest.mark.long
def test_the_inputs_settings_come_along_and_a_change_of_algorithm_is_said(tmp_path, caplog):
    source = trained(tmp_path / "old", {"env.frame_stack": 2, "env.omit": ["day"]}, "cql")
    run = warm(tmp_path / "new", source, {"agent.algo": "dqn"})
    run.train(callback=at_first_evaluation)
    assert (run.config.env.frame_stack, run.config.env.omit) == (2, ["day"])
    assert "learned by cql, and this one goes on by dqn" in caplog.text


def test_another_kind_of_policy_is_refused_with_the_algorithms_that_could_go_on(tmp_path):
    log = tables.steering(tmp_path / "log.csv", tables.at_random)
    rle.Experiment(tables.brief(log, **{"agent.algo": "bc"}), tmp_path / "old").train()
    settings = {"agent.algo": "sac", "train.warm_start_from": tmp_path / "old"}
    with pytest.raises(UserError, match="--algo=ddpg or td3 or bc or td3_bc or iql"):
        rle.Experiment(tables.brief(log, **settings), tmp_path / "new")


@pytest.mark.long
def test_under_wider_bounds_it_gives_the_old_doses(tmp_path):
    old = dosing_run(tmp_path / "old", {}, **{"train.env_steps": 2000})
    frozen = {"agent.learning_rate": 1e-12, "train.env_steps": 1200}
    new = dosing_run(tmp_path / "new", {"high": 100}, old.model_dir, **frozen)
    readings = np.linspace(-1, 1, 9)
    np.testing.assert_allclose(*(dosing.doses(run.policy(), readings) for run in (new, old)), atol=0.1)


@pytest.fixture(scope="module")
def whole_doses(tmp_path_factory):
    return dosing_run(tmp_path_factory.mktemp("doses"), {"whole": True}).model_dir


@pytest.mark.long
@pytest.mark.parametrize(
    "task",
    [{"pay": 0.001, "slope": -2}, {"zero": 273, "slope": -2}, {"high": 15, "best": 12, "wards": [1, 3]}],
)
def test_it_learns_a_task_in_other_units_or_with_new_choices(tmp_path, whole_doses, task):
    run = dosing_run(tmp_path, {**task, "whole": True}, whole_doses)
    assert (
        dosing.miss(run.policy(), **task) < 0.75
    )  # Whole doses miss by 0.25, and the old policy by 2 or more.


@pytest.mark.long
@pytest.mark.parametrize("whole", [False, True])
def test_a_log_of_higher_prices_and_new_towns_keeps_the_old_policy_and_then_finds_its_own_best(
    tmp_path, whole
):
    def price(folder, log, **settings):
        run = rle.Experiment({**log, "data.updates": 2000, "train.xla": False, **settings}, tmp_path / folder)
        run.train()
        return np.sum(run.policy().act({"town": "york", "age": 40, "size": 0.5})[0])

    before = price("old", dosing.prices(tmp_path / "old.csv", 10, 20, 14, whole))
    log = dosing.prices(tmp_path / "new.csv", 20, 30, 27, whole, ("bath", "york"), ("size", "town", "age"))
    log["train.warm_start_from"] = tmp_path / "old"
    frozen = {"agent.learning_rate": 1e-12, "data.updates": 10}
    assert price("frozen", log, **frozen) == pytest.approx(before, abs=0.1)
    assert price("new", log) == pytest.approx(27, abs=1 if whole else 0.5)  # As close as a cold run.


def test_columns_of_actions_in_another_order_are_refused(tmp_path):
    path = tables.falls(tmp_path / "log.csv", [9] * 9)["data"]["files"]
    log = {"data.files": path, "data.observation": ["fell"], "data.action": ["place", "push"]}
    rle.Experiment(tables.brief(log), tmp_path / "old").train()
    log.update({"data.action": ["push", "place"], "train.warm_start_from": tmp_path / "old"})
    with pytest.raises(UserError, match=r"Give it as \['place', 'push'\]"):
        rle.Experiment(tables.brief(log), tmp_path / "new")


@pytest.mark.long
def test_a_stop_inside_warm_up_resumes_with_the_old_policy_that_it_was_playing(tmp_path, stopped):
    def train(name, **options):
        settings = {"train.warm_start_from": stopped, "eval.every_steps": 0}
        experiment(tmp_path / name, settings).train(**options)

    train("twin")
    train("new", callback=lambda record: True)
    first_best = experiment(stopped).policy().description["env_steps"]
    experiment(
        stopped, {"checkpoint.keep": 50}, on_step=lambda env, result: (result[0], 9, *result[2:])
    ).train()
    assert experiment(stopped).policy().description["env_steps"] > first_best
    train("new")
    assert everything(tmp_path / "new") == everything(tmp_path / "twin")


@pytest.mark.long
def test_a_guess_at_what_was_renamed_is_said_once(tmp_path, caplog):
    old = tables.write(tmp_path / "old.csv", ["place", "push", "reward"], np.linspace([0] * 3, [1] * 3, 30))
    new = tmp_path / "new.csv"
    new.write_text(old.read_text().replace("place", "spot"))
    for path, column, source in ((old, "place", None), (new, "spot", tmp_path / "place")):
        log = {"data.files": [path], "data.observation": [column], "data.action": ["push"]}
        settings = {"agent.algo": "bc", "train.warm_start_from": source}
        rle.Experiment(tables.brief(log, **settings), tmp_path / column).train()
    assert caplog.text.count("place is taken to be spot now") == 1
