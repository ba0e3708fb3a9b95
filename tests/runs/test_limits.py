"""`train.limits` in whole runs."""

import functools
import json
import os
import signal

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.memory.store import COSTS
from rl_estimator.system.compat import tf
from tests.runs import limited
from tests.runs.walks import everything, metrics
from tests.support import checkpoint_values, saved_store, tiny_settings

METRICS = {"Throttle": {"fuel": "sum"}, "Offers": {"taken": "mean"}, "Press": {"trip": "sum"}}
# The multipliers are steered at step 314 and every 250 steps from there, and at each evaluation.
SHORT = {"train.env_steps": 640, "eval.every_steps": 320, "eval.limit_episodes": 40}


def task(name, bound):
    limits = dict.fromkeys(METRICS[name], bound)
    return {"env.id": f"{limited.__name__}:{name}", "env.info_metrics": METRICS[name], "train.limits": limits}


def short(name, bound, algo=None, more=None):
    return tiny_settings(None, algo, {**task(name, bound), **SHORT, **(more or {})})


def flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def takes_all(observation):
    return 1


def test_a_run_that_meets_no_limit_says_so_and_has_no_best_to_export(command, tmp_path, capsys):
    more = {"train.stop_at_return": -1, "train.patience_evaluations": 1}
    more["checkpoint.export_best_to"] = str(tmp_path / "best")
    done = command("train", f"--model_dir={tmp_path / 'run'}", *flags(short("Offers", -0.5, more=more)))
    assert done.error is None and "640 steps" in done.out and "export" not in done.out
    assert "No checkpoint was shown to meet train.limits" in done.err
    assert "against a limit of -0.5" in done.err and not list(tmp_path.glob("best/*/*.pb"))
    assert [line["best_env_steps"] for line in metrics(tmp_path / "run", "eval")] == [None, None]
    run = rle.Experiment(None, tmp_path / "run")
    with pytest.raises(UserError, match="meet train.limits.*--checkpoint=latest"):
        run.export(tmp_path / "export")
    assert run.evaluate(20)["limits"] == "broken"
    assert "Using the latest, at step 640" in capsys.readouterr().err

    store = saved_store(run)  # A mean's costs count from its bound, and rewards stay raw.
    rows = {name: column[store.slots_since(store.oldest)] for name, column in store.columns.items()}
    assert np.array_equal(rows[COSTS][:, 0], np.where(rows["age"] > 0, rows["action"] + 0.5, 0))
    assert np.array_equal(rows["reward"] > 0, rows["action"] == 1)


@pytest.mark.long
def test_a_misspelt_metric_stops_the_run_early(tmp_path):
    settings = short("Throttle", 1, more={"env.info_metrics": {"feul": "sum"}, "train.limits": {"feul": 1}})
    with pytest.raises(UserError, match="names feul, which no step's info has given in 314 steps"):
        rle.Experiment(settings, tmp_path).train()


@pytest.mark.parametrize(
    "more, words",
    [
        ({"env.info_metrics": {}}, "--set=env.info_metrics.fuel=sum"),
        ({"env.info_metrics": {"fuel": "max"}}, "takes a sum or a mean"),
        ({"train.limits": {"fuel": "low"}}, "train.limits"),
        ({"eval.every_steps": 0}, "go by evaluations"),
        ({"eval.limit_episodes": 5}, "eval.limit_episodes must be from 32"),
        ({"agent.reward_clip": 1}, "would also clip"),
        ({"agent.algo": "reinforce", "train.warmup_steps": 0, "train.updates": 1}, "need a critic"),
    ],
)
def test_limits_that_cannot_work_are_refused_before_training(tmp_path, more, words):
    with pytest.raises(UserError, match=words):
        rle.Experiment(short("Throttle", 3, more=more), tmp_path)


def test_a_cost_that_is_not_finite_is_named_with_its_step(tmp_path):
    def spoil(env, info):
        info["fuel"] = np.nan if env.steps == 30 else info["fuel"]

    env_fn = functools.partial(limited.Throttle, on_step=spoil)
    with pytest.raises(UserError, match=r"step 30\. info\['fuel'\] is nan"):
        rle.Experiment(short("Throttle", 3, more={"env.id": None}), tmp_path, env_fn).train()


class SignalAfter:
    """Counts the steps of all environments, so the signal may fall into any kind of episode."""

    def __init__(self, steps):
        self.left = steps

    def __call__(self, env, info):
        self.left -= 1
        if not self.left:
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.long
@pytest.mark.parametrize(
    "name, algo, more",
    [
        ("Offers", "dqn", {"agent.n_step": 3, "replay.prioritized": True}),
        ("Offers", "dqn", {"network.core": "gru", "env.num_envs": 2}),
        ("Offers", "ppo", {}),
        ("Offers", "dqn", {"train.baseline": f"{__name__}:takes_all"}),
        ("Throttle", "sac", {}),
        ("Throttle", "td3", {"train.overlap": True}),
    ],
)
def test_a_run_resumes_exactly_wherever_it_is_stopped(tmp_path, name, algo, more):
    settings = short(name, {"Offers": 1.5, "Throttle": 15}[name], algo, {"env.id": None, **more})

    def train(folder, on_step):
        env_fn = functools.partial(getattr(limited, name), on_step=on_step)
        return rle.Experiment(settings, tmp_path / folder, env_fn).train()

    assert train("twin", None)["best"]["limits"] == "met"
    for steps in (360, 500, 400):
        with pytest.raises(SystemExit):
            train("run", SignalAfter(steps))
    train("run", None)
    assert everything(tmp_path / "run") == everything(tmp_path / "twin")
    assert any(key.startswith("multiplier/") for key in metrics(tmp_path / "run", "train")[-1])


@pytest.mark.long
def test_a_stock_estimator_learns_the_same(tmp_path):
    settings = short("Offers", 0.3, more={"network.history": 0})
    rle.Experiment(settings, tmp_path / "ours").train()
    parts = rle.EstimatorParts(settings, tmp_path / "stock")
    tf.estimator.Estimator(parts.model_fn, str(tmp_path / "stock")).train(parts.train_input_fn)
    rle.Experiment({**settings, "train.limits": {}}, tmp_path / "free").train()
    ours, stock, free = (checkpoint_values(tmp_path / name) for name in ("ours", "stock", "free"))
    assert all(np.allclose(ours[name], stock[name], atol=1e-5) for name in ours)
    assert not all(np.allclose(ours[name], free[name], atol=1e-2) for name in ours)


@pytest.mark.long
def test_seeds_and_workers_learn_under_limits(command, tmp_path):
    settings = short("Offers", 1.5, more={"env.num_envs": 2, "env.workers": True})
    done = command("train", f"--model_dir={tmp_path}", "--seeds=1,2", "--json", *flags(settings))
    assert [run["best"]["limits"] for run in json.loads(done.out)["seeds"].values()] == ["met", "met"]
    done = command("evaluate", f"--model_dir={tmp_path}", "--json", "--episodes=40")
    one, other, both = map(json.loads, done.out.splitlines())
    assert one["limits"] == other["limits"] == both["limits"] == "met"
    low, high = both["info/taken_ci95"]
    assert (low + high) / 2 == pytest.approx((one["info/taken"] + other["info/taken"]) / 2)


@pytest.mark.long
def test_ray_actors_bring_their_costs(tmp_path):
    pytest.importorskip("ray")
    run = rle.Experiment(short("Offers", 1.5, more={"distributed.actors": 1}), tmp_path)
    assert run.train()["best"]["limits"] == "met"
    store = saved_store(run)
    rows = {name: column[store.slots_since(store.oldest)] for name, column in store.columns.items()}
    assert np.array_equal(rows[COSTS][:, 0], np.where(rows["age"] > 0, rows["action"] - 1.5, 0))


@pytest.mark.long
def test_a_trial_that_meets_no_limit_cannot_win_a_study(command, tmp_path):
    done = command("tune", f"--model_dir={tmp_path}", "--trials=2", *flags(short("Offers", -0.5)))
    assert "All 2 trials failed" in str(done.error) + done.err
    assert "No checkpoint was shown to meet train.limits" in done.err


@pytest.mark.long
def test_a_best_that_breaks_its_limit_in_a_changed_environment_is_dropped(tmp_path, caplog):
    settings = short("Throttle", 20, more={"env.id": None})
    assert rle.Experiment(settings, tmp_path, limited.Throttle).train()["best"]
    thirsty = functools.partial(limited.Throttle, on_step=lambda env, info: info.update(fuel=2))
    assert rle.Experiment({"train.env_steps": 960}, tmp_path, thirsty).train()["best"] is None
    assert "is no longer shown to meet" in caplog.text


@pytest.mark.long
@pytest.mark.parametrize(
    "name, bound, algo, units, optimum",
    [
        ("Throttle", 3, "sac", {}, (20 * 3 / 3) ** 0.5),
        ("Throttle", 3, "td3", {"pay": 1e4, "unit": 1e-3}, (20 * 3 / 3) ** 0.5),
        ("Throttle", 3, "ppo", {"pay": 1e-3, "unit": 1e5}, (20 * 3 / 3) ** 0.5),
        ("Offers", 0.3, "dqn", {}, 10 * (2 * 0.3 - 0.3**2)),
    ],
)
def test_it_comes_near_the_best_return_within_the_limit(tmp_path, name, bound, algo, units, optimum):
    bound, steps = bound * units.get("unit", 1), 60_000 if algo == "ppo" else 20_000
    settings = {**task(name, bound), "env.kwargs": units, "agent.algo": algo, "train.env_steps": steps}
    run = rle.Experiment(settings, tmp_path)
    assert run.train()["best"]["limits"] == "met"
    scores = run.evaluate(500)
    assert scores[f"info/{next(iter(METRICS[name]))}_ci95"][0] <= bound
    assert scores["return_mean"] / units.get("pay", 1) > 0.88 * optimum


@pytest.mark.long
def test_losing_to_a_baseline_that_breaks_the_limit_does_not_bar_the_export(command, tmp_path):
    settings = {**task("Offers", 0.5), "train.baseline": f"{__name__}:takes_all", "train.env_steps": 20_000}
    done = command("train", f"--model_dir={tmp_path}", *flags(settings))
    assert "It meets the limits on" in done.out and "is worse than the baseline" in done.out
    assert "The baseline breaks the limit on taken." in done.out and "export" in done.out
