"""A new run that starts from another's best checkpoint."""

import shutil

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.compat import tf
from rl_estimator.errors import UserError
from tests.runs import shop
from tests.runs.walks import AfterRound, checkpoints, everything, metrics, saved_steps
from tests.support import checkpoint_values

# None of the algorithm's or the network's settings, which must come along.
NEW = {
    **{key: value for key, value in shop.shop_settings().items() if not key.startswith("network.")},
    "env.kwargs": {"days": 6, "bonus": -3},
    "eval.env_kwargs": {},
    "seed": 1,
}


def warm(folder, source, overrides=None):
    return rle.Experiment(rle.load_config({**NEW, "train.warm_start_from": source}, overrides), folder)


def at_first_line(record):
    return True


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
    result = rle.Experiment(settings, tmp_path / "new").train(callback=at_first_line)
    assert (result["env_steps"], result["updates"], result["episodes"]) == (0, 0, 0)
    old_best = max(metrics(stopped, "eval"), key=lambda line: line["return_mean"])
    assert result["best"]["return_mean"] == old_best["return_mean"]
    (best,) = (path for path in checkpoints(stopped) if int(path.name[:10]) == old_best["env_steps"])
    assert old_best["env_steps"] < saved_steps(stopped)[-1]
    new = checkpoint_values(tmp_path / "new")
    carried = [name for name in new if name.startswith(("online/", "target/", "statistics/"))]
    assert len({name.split("/")[0] for name in carried}) == 3
    for name, value in new.items():
        expected = tf.train.load_variable(str(best / "model.ckpt"), name) if name in carried else 0 * value
        np.testing.assert_array_equal(value, expected, name)


def test_the_algorithms_settings_come_along_unless_set_and_the_others_do_not(tmp_path, td3_run):
    settings = {"env.id": shop.SHOP, "env.kwargs.choices": 0, "train.warm_start_from": td3_run}
    config = rle.Experiment({**settings, "agent.learning_rate": 1e-4}, tmp_path).config
    assert (config.agent.algo, config.network.hidden, config.agent.discount) == ("td3", [8], 0.7)
    assert (config.agent.learning_rate, config.exploration.noise_scale) == (1e-4, 0.2)
    assert (config.env.kwargs, config.env.info_metrics, config.eval.env_kwargs) == ({"choices": 0}, {}, {})
    assert config.train.env_steps == config.agent.schedule_steps == 100_000


@pytest.mark.long_after(1)
@pytest.mark.parametrize("overrides", [{}, {"env.kwargs.choices": 0, "agent.algo": "ddpg"}])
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
    warm(tmp_path / "stopped", source).train(callback=at_first_line)
    shutil.rmtree(source)
    warm(tmp_path / "stopped", source).train(hooks=[AfterRound(1)])
    warm(tmp_path / "stopped", source).train()
    assert everything(tmp_path / "stopped") == everything(tmp_path / "straight")
    assert [line["env_steps"] for line in metrics(tmp_path / "stopped", "eval")] == [0, 80, 160]


@pytest.mark.long
def test_a_crash_in_the_first_steps_already_leaves_the_weights_in_the_new_folder(tmp_path, shop_run):
    class Broken(shop.Shop):
        def step(self, action):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        rle.Experiment({**NEW, "train.warm_start_from": shop_run}, tmp_path, env_fn=Broken).train()
    assert saved_steps(tmp_path) == [0]


@pytest.mark.long
def test_a_part_that_the_policy_does_not_need_may_start_anew(tmp_path, caplog):
    settings = {"env.kwargs.choices": 0}
    source = trained(tmp_path / "old", settings, "ddpg")
    with caplog.at_level("INFO", "rl_estimator"):
        run = warm(tmp_path / "new", source, {**settings, "agent.algo": "td3", "agent.twin_critics": True})
        run.train(callback=at_first_line)
    assert "start anew: online/critic_1." in caplog.text


@pytest.mark.long_after(1)
@pytest.mark.parametrize(
    "overrides, words",
    [
        ({"network.hidden": [9]}, r"kernel: \[21, 8\] in the old run, \[21, 9\] in the new.*network.hidden"),
        ({"env.kwargs.choices": 5}, r"output/bias: \[4\] in the old run, \[6\].*The spaces differ"),
        ({"exploration.kind": "noisy_net"}, "deviation: absent in the old run.*exploration.kind"),
        ({"network.layer_norm": False}, "absent in the new.*network.layer_norm: True"),
        ({"network.normalize_observations": False}, "statistics/.*absent in the new"),
        ({"agent.algo": "reinforce", "train.updates": 1, "train.warmup_steps": 0}, "starts from one of dqn"),
        ({"train.warm_start_from": "absent"}, "train.warm_start_from: .*absent holds no run"),
    ],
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
