from pathlib import Path

import numpy as np
import pytest

from rl_estimator import Config, UserError, load_config
from rl_estimator.cli.main import main
from rl_estimator.config.loading import parse_assignments, presets
from rl_estimator.config.resolving import resolve
from rl_estimator.envs.factory import make_env
from tests.support import ROOT, tiny_settings


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs").glob("*.yaml")))
def test_every_preset_loads_and_fits_its_environment(name):
    config = load_config(name)
    if config.env.id.endswith(":atari"):
        config = load_config(config, {"env.kwargs.game": "Tetris"})  # The one ROM inside ale-py.
    try:
        env = make_env(config.env)
    except UserError as error:
        if "pip install" not in str(error):
            raise
        pytest.skip(str(error))
    resolved = resolve(config.choices(), env.spec)
    env.close()
    assert resolved.train.warmup_steps < resolved.train.env_steps
    assert presets()[name].samefile(ROOT / "configs" / f"{name}.yaml")


def test_later_sources_win(tmp_path):
    (tmp_path / "mine.yaml").write_text("seed: 1\nenv.id: CartPole-v1\nagent: {algo: td3, discount: 0.5}")
    sets = [f"--set={key}={value}" for key, value in tiny_settings().items()]
    flags = ["--algo=dqn", "--seed=2", "--env_steps=7", *sets, "--set=seed=3", "--set=seed=4"]
    main(["train", f"--model_dir={tmp_path / 'run'}", f"--config={tmp_path / 'mine.yaml'}", *flags])
    saved = load_config(tmp_path / "run" / "config.yaml")
    assert (saved.agent.discount, saved.agent.algo, saved.seed, saved.train.env_steps) == (0.5, "dqn", 4, 160)
    assert not saved.agent.twin_critics


def test_defaults_follow_a_later_choice_and_choices_stay():
    td3 = load_config({"agent.algo": "td3", "train.batch_size": 7})
    ddpg = load_config(td3, {"agent.algo": "ddpg"})
    assert td3.agent.twin_critics and not ddpg.agent.twin_critics and ddpg.train.batch_size == 7


def test_one_argument_joins_the_others_and_a_mapping_replaces_them():
    base = load_config({"env.kwargs": {"a": 1, "b": 2}})
    assert load_config(base, parse_assignments(["env.kwargs.b=x=y"])).env.kwargs == {"a": 1, "b": "x=y"}
    assert load_config(base, parse_assignments(["env.kwargs={c: 3}"])).env.kwargs == {"c": 3}
    assert base.env.kwargs == {"a": 1, "b": 2}


def test_an_entry_inside_an_argument_is_set_and_its_neighbours_stay():
    base = load_config({"env.kwargs": {"a": {"b": 1, "c": 2}, "d": 3}})
    changed = load_config(base, parse_assignments(["env.kwargs.a.b=5", "env.kwargs.e.f=6"]))
    assert changed.env.kwargs == {"a": {"b": 5, "c": 2}, "d": 3, "e": {"f": 6}}
    with pytest.raises(UserError, match="env.kwargs.d.x leads into 3, which is no mapping"):
        load_config(base, {"env.kwargs.d.x": 1})


def test_choices_are_kept_as_they_were_given():
    given = {
        "agent.algo": "td3",
        "agent.discount": 0.99,
        "network.hidden": [8],
    }  # The discount is the base's.
    assert load_config(load_config(given), {"seed": 1}).choices() == {**given, "seed": 1}


def test_values_that_python_users_have_at_hand():
    config = load_config(
        {
            "seed": np.int64(3),
            "network.hidden": np.array([4, 5]),
            "replay.prefill": Path("a.npz"),
            "checkpoint.export_best_to": Path("out"),
            "env.kwargs": {"goal": np.arange(2), "data": Path("x.csv")},
        }
    )
    assert (config.seed, config.network.hidden, config.replay.prefill) == (3, [4, 5], ["a.npz"])
    assert (config.checkpoint.export_best_to, config.env.kwargs) == ("out", {"goal": [0, 1], "data": "x.csv"})


def test_a_config_made_or_copied_by_pydantic_keeps_its_values():
    assert load_config(Config(agent={"algo": "td3"})).agent.twin_critics
    assert load_config(load_config("dqn_cartpole").model_copy(update={"seed": 5})).seed == 5


@pytest.mark.parametrize(
    "source, overrides, message",
    [
        ("dqn_cartpol", {}, "Did you mean dqn_cartpole"),
        ("x" * 5000, {}, "neither a config file nor a preset"),
        (ROOT, {}, "neither a config file nor a preset"),
        (None, {"agent.learning_rat": 1}, "Did you mean agent.learning_rate"),
        (None, {"env_steps": 1}, "Did you mean train.env_steps"),
        (None, {"train.env_steps": "50.000"}, "write 50 or 50_000"),
        (None, {"seed": -1}, "seed is -1"),
        (None, {"checkpoint.export_best_to": 2024}, "Put it in quotes"),
        (None, {"env.kwargs.make": print}, "env_fn="),
        (None, {"env.kwargs.prices": np.ones(10_000)}, "10,000 values.* pass its path"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes(source, overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(source, overrides)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["trian"], "Did you mean train"),
        (["train", "--model-dir=x"], "Did you mean --model_dir"),
        (["train", "dqn_cartpole"], "takes only flags"),
        (["train", "--model_dir"], "Missing value"),
        (["train", "--model_dir=x", "--set=seed"], "has no value"),
        (["train", "--model_dir=x", "--set=agent.discount=0,9"], "agent.discount.* no comma"),
        (["train", "--model_dir=x", "--set=train.batchsize=1"], "Did you mean train.batch_size"),
    ],
)
def test_the_command_exits_with_one_message_and_writes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        main(arguments)
    assert not list(tmp_path.iterdir())


def test_two_settings_in_one_assignment_are_refused():
    with pytest.raises(UserError, match="its own --set"):
        parse_assignments(["agent.n_step=1, train.updates=2"])
