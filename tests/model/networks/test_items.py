"""The network that items share: against twins with their rows reordered or padded, and in whole runs."""

import json

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.config.resolving import resolve
from rl_estimator.errors import UserError
from rl_estimator.model.acting import input_placeholders
from rl_estimator.model.agent import Agent
from rl_estimator.model.learner import xla_pays
from rl_estimator.policies.serving import protocol
from rl_estimator.specs import BoxActions, DiscreteActions, EnvSpec, Input
from rl_estimator.specs.items import items_in, shown_by
from rl_estimator.system.compat import tf
from tests.model.item_tasks import Cheapest, Orders
from tests.model.ops.tensors import new_session
from tests.support import cases, checkpoint_values, tiny

TASKS = "tests.model.item_tasks:"
CONTINUOUS = {"env.kwargs": {"continuous": True}}


def spaces(actions, mask=0, **shapes):
    inputs = [Input(f"observation_{key}", "box", shape, "float32", (key,)) for key, shape in shapes.items()]
    return EnvSpec((*inputs, *([Input("action_mask", "mask", (mask,), "bool")] if mask else [])), actions)


def one_of(count):
    return DiscreteActions((count,), (0,))


def each_of(*sizes):
    return DiscreteActions(sizes, (0,) * len(sizes), (len(sizes),))


def amounts(*highs):
    return BoxActions((0.0,) * len(highs), highs, (len(highs),))


CHOICE = spaces(one_of(4), mask=4, rows=(4, 2), job=(1,))


@pytest.mark.parametrize(
    "spec, parts",
    [
        (CHOICE, ["rows"]),
        (spaces(one_of(5), queue=(5,), speed=(5,), job=(2,)), ["queue", "speed"]),
        (spaces(each_of(3, 3, 3, 3), stock=(4,), coming=(2, 4)), ["stock", "coming"]),
        (spaces(amounts(1, 1, 1), rows=(3, 5)), ["rows"]),
        (spaces(one_of(4), vector=(4,)), []),
        (spaces(one_of(4), vector=(8,)), []),
        (spaces(one_of(2), frames=(2, 4)), []),
        (spaces(one_of(4), board=(4, 4)), []),
        (spaces(one_of(7), board=(6, 7)), []),
        (spaces(amounts(1, 1, 1), position=(3,), speed=(3,)), []),
        (spaces(amounts(1, 1, 9), rows=(3, 5)), []),
        (spaces(each_of(3, 3, 4), rows=(3, 5)), []),
        (spaces(each_of(3, 3, 3), mask=27, rows=(3, 5)), []),
    ],
)
def test_only_spaces_that_show_items_are_taken_for_them(spec, parts):
    assert shown_by(spec) == parts
    assert resolve({"agent.algo": "ppo", "agent.factored": True}, spec).network.items == parts


def test_few_combinations_keep_a_value_each_unless_items_are_asked_for():
    spec = spaces(each_of(2, 2, 2), rows=(3, 5))
    assert resolve({}, spec).network.items == []
    assert resolve({"network.items": ["rows"]}, spec).agent.factored


@pytest.mark.parametrize(
    "key, value",
    [("network.core", "gru"), ("env.frame_stack", 2), ("network.residual", True), ("network.torso", "a:b")],
)
def test_what_items_cannot_go_with_leaves_auto_off_and_refuses_a_list(key, value):
    assert resolve({key: value}, CHOICE).network.items == []
    with pytest.raises(UserError, match="network.items cannot go with"):
        resolve({key: value, "network.items": ["rows"]}, CHOICE)


@pytest.mark.parametrize("name, cause", [("row", "no part"), ("job", "show 4 items")])
def test_a_part_that_holds_no_items_is_refused(name, cause):
    with pytest.raises(UserError, match=cause):
        resolve({"network.items": [name]}, CHOICE)


@pytest.mark.parametrize("items, is_compiled", [([], True), (["rows"], False)])
def test_xla_is_not_chosen_for_items(items, is_compiled):
    spec = spaces(one_of(5), rows=(5, 2))
    config = resolve({"train.env_steps": 50_000, "network.items": items}, spec)
    with tf.Graph().as_default():
        assert xla_pays(Agent(config, spec, learns=False)) == is_compiled


def actor(algo, spec):
    """With random weights, but for those that start at zero. It takes any number of rows, or training's."""
    config = resolve(tiny(None, algo, {"network.hidden": [32], "network.layer_norm": True}).choices(), spec)
    with tf.Graph().as_default():
        agent, session = Agent(config, spec, learns=False), new_session()
        session.run(tf.global_variables_initializer())
        agent.initializer()(session)
        for statistic in agent.encoder.variables:  # So that a blank row is not zero once it is standardised.
            statistic.load(np.ones(statistic.shape.as_list()), session)
        fixed, any_rows = (input_placeholders(spec, 0, items=x) for x in (None, items_in(spec, ["rows"])))
        graphs = {True: (fixed, agent.act(fixed)), False: (any_rows, agent.act(any_rows))}

    def act(rows, mask=None, is_fixed=False):
        inputs, outputs = graphs[is_fixed]
        arrays = {"observation_rows": rows, "observation_job": [0.3], "action_mask": mask}
        found = session.run(outputs, {inputs[name]: [arrays[name]] for name in inputs})
        return {name: x[0] for name, x in found.items()}

    return act


ROWS = np.random.default_rng(0).normal(size=(4, 2))
ORDER = [2, 0, 3, 1]
CLOSE = {"rtol": 1e-4, "atol": 1e-6}


@pytest.mark.parametrize(
    "algo, scores", cases([("dqn", "q_values")], [("sac", "probabilities"), ("ppo", "probabilities")])
)
def test_a_choice_follows_its_rows_and_ignores_padding(algo, scores):
    act = actor(algo, CHOICE)
    plain = act(ROWS, [1] * 4, is_fixed=True)
    assert np.ptp(plain[scores]) > 1e-3
    np.testing.assert_allclose(act(ROWS[ORDER], [1] * 4)[scores], plain[scores][ORDER], **CLOSE)
    for filling in (0, 99):
        padded = act(np.insert(ROWS, [0, 2, 4], filling, axis=0), [0, 1, 1, 0, 1, 1, 0])
        np.testing.assert_allclose(padded[scores][[1, 2, 4, 5]], plain[scores], **CLOSE)
        np.testing.assert_allclose(padded.get("value", 0), plain.get("value", 0), **CLOSE)
        assert padded["action"] == [1, 2, 4, 5][plain["action"]]
    # The other rows are a row's context.
    assert abs(act(ROWS * [[1], [1], [1], [3]], [1] * 4)[scores][0] - plain[scores][0]) > 1e-5


@pytest.mark.parametrize("algo", cases(["sac"], ["td3", "ppo"]))
def test_continuous_decisions_follow_their_rows_and_ignore_padding(algo):
    act = actor(algo, spaces(BoxActions((0.0, 1.0) * 4, (1.0, 5.0) * 4, (4, 2)), rows=(4, 2), job=(1,)))
    plain, reordered = act(ROWS, is_fixed=True), act(ROWS[ORDER])
    by_row = plain["action"].reshape(4, 2)
    assert np.ptp(by_row[:, 0]) > 1e-3
    np.testing.assert_allclose(reordered["action"].reshape(4, 2), by_row[ORDER], **CLOSE)
    np.testing.assert_allclose(reordered["value"], plain["value"], **CLOSE)
    np.testing.assert_allclose(
        act(np.vstack([ROWS, np.zeros((3, 2))]))["action"][:8], plain["action"], **CLOSE
    )


def test_values_by_row_are_those_of_the_best_combinations():
    act = actor("dqn", spaces(each_of(3, 3, 3, 3), mask=12, rows=(4, 2), job=(1,)))
    by_combination = act(ROWS, [1] * 12, is_fixed=True)["q_values"].reshape(3, 3, 3, 3)
    by_row = act(ROWS, [1] * 12)
    best = [np.moveaxis(by_combination, row, 0).reshape(3, -1).max(axis=1) for row in range(4)]
    np.testing.assert_allclose(by_row["q_values"].reshape(4, 3), best, **CLOSE)
    assert tuple(by_row["action"]) == np.unravel_index(by_combination.argmax(), (3,) * 4)
    assert act(ROWS[:2], [0, 0, 1, 1, 0, 0])["action"].tolist() == [2, 0]


def test_statistics_are_of_all_rows_but_the_blank_ones():
    tables = np.random.default_rng(0).normal(5, 3, (2, 20, 4, 2)).astype(np.float32)
    tables[:, ::2, 3] = 0
    with tf.Graph().as_default():
        encoder, session = Agent(resolve({}, CHOICE), CHOICE, learns=False).encoder, new_session()
        session.run(tf.global_variables_initializer())
        for table in tables:
            raw = {"observation_rows": tf.constant(table), "observation_job": tf.zeros([20, 1])}
            session.run(encoder.update(raw))
        found = session.run(encoder(raw))["rows"]
    real = tables[tables.any(axis=3)]
    np.testing.assert_allclose(found[..., :2], (tables[1] - real.mean(0)) / real.std(0), atol=1e-4)
    assert not found[..., 2:4].any()  # No place has units of its own.


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {
        "env.id": TASKS + "Cheapest",
        "train.env_steps": 1700,
        "eval.every_steps": 0,
        "agent.discount": 0,
    }
    run = rle.Experiment(settings, tmp_path_factory.mktemp("items"))
    run.train()
    return run


def test_what_is_learned_on_five_rows_holds_on_nine(trained):
    assert trained.config.network.items == ["offers"]
    assert trained.evaluate(20, overrides={"env.kwargs.rows": 9})["return_mean"] > 7.5  # Random earns 2.3.


@pytest.mark.parametrize("format", cases(["saved_model"], ["onnx"]))
def test_an_export_takes_another_number_of_rows(trained, tmp_path, format):
    policy = rle.load_policy(trained.export(tmp_path, format=format))
    assert policy.description["inputs"]["observation_offers"]["shape"] == [-1, -1, 2]
    offers = [[1.9, 1.9]] * 6 + [[1.1, 1.1], [1.0, 1.0]]
    observation = {"offers": offers, "amount": [1.0], "action_mask": [1] * 7 + [0]}
    assert policy.act(observation)[0] == 6
    row = {"observation_offers": offers, "observation_amount": [1.0], "action_mask": [True] * 7 + [False]}

    def served(*rows):
        return protocol.predict(policy, json.dumps({"instances": rows}).encode(), 8)["predictions"]

    assert [(reply["action"], len(reply["q_values"])) for reply in served(row, row)] == [(6, 8)] * 2
    with pytest.raises(UserError, match=r"action_mask has shape \[5\]. It must be \[8\]"):
        policy.act({**observation, "action_mask": [1] * 5})
    with pytest.raises(UserError, match="unequal shape"):
        served(row, {**row, "observation_offers": offers[:3]})
    for wrong in ([], 1.0, [[]], [1.0, 2.0]):
        with pytest.raises(UserError, match="observation_offers"):
            served({**row, "observation_offers": wrong})


def test_a_stored_run_keeps_what_it_has(trained):
    assert rle.Experiment({"network.items": "auto"}, trained.model_dir).config.network.items == ["offers"]
    with pytest.raises(UserError, match="network.items"):
        rle.Experiment({"network.items": []}, trained.model_dir)


@pytest.mark.parametrize(
    "task, algo, settings",
    cases(
        [("Cheapest", "dqn", {})],
        [("Orders", "sac", CONTINUOUS), ("Orders", "ppo", {}), ("Cheapest", "dqn", {"train.xla": "true"})],
    ),
)
def test_it_resumes_exactly(tmp_path, task, algo, settings):
    def train(name, steps):
        fixed = {"agent.schedule_steps": 160, "exploration.decay_steps": 50, "agent.discount": 0.9}
        config = tiny(TASKS + task, algo, {**fixed, **settings, "train.env_steps": steps})
        rle.Experiment(config, tmp_path / name).train()
        return checkpoint_values(tmp_path / name)

    whole, _, resumed = train("whole", 160), train("parts", 100), train("parts", 160)
    assert any("place" in name and x.any() for name, x in whole.items() if name.startswith("online"))
    np.testing.assert_equal(resumed, whole)


@pytest.mark.long
@pytest.mark.parametrize(
    "task, algo, settings",
    [
        ("Cheapest", "dqn", {"agent.distribution": "c51", "exploration.kind": "noisy_net"}),
        (
            "Cheapest",
            "dqn",
            {"agent.dueling": False, "exploration.kind": "parameter_noise", "agent.munchausen": True},
        ),
        ("Cheapest", "sac", {"replay.prioritized": True, "train.overlap": True, "env.num_envs": 2}),
        ("Cheapest", "reinforce", {"network.normalize_observations": False}),
        ("Orders", "dqn", {"agent.distribution": "quantile", "agent.atoms": 3}),
        ("Orders", "sac", {}),
        ("Orders", "sac", CONTINUOUS),
        ("Orders", "td3", CONTINUOUS),
        ("Orders", "ppo", CONTINUOUS),
    ],
)
def test_each_head_plays_more_rows_alike_in_every_form(tmp_path, task, algo, settings):
    run = rle.Experiment(tiny(TASKS + task, algo, settings), tmp_path / "run")
    run.train()
    onnx = run.export(tmp_path / "onnx", format="onnx")
    scores = run.evaluate(3, baseline=onnx, overrides={"env.kwargs.rows": 9})
    assert abs(scores["gain_mean"]) < 1e-3
    env = {"Cheapest": Cheapest, "Orders": Orders}[task](
        1 + (task == "Cheapest"), **settings.get("env.kwargs", {})
    )
    assert env.action_space.contains(rle.load_policy(onnx).act(env.reset(seed=0)[0])[0])


@pytest.mark.long
@pytest.mark.parametrize("task", ["Unlike", "Next"])
def test_rows_that_differ_or_whose_order_matters_are_learned(tmp_path, task):
    run = rle.Experiment({"env.id": TASKS + task, "train.env_steps": 8000, "eval.every_steps": 0}, tmp_path)
    run.train()
    assert run.config.network.items == ["observation"]
    assert run.evaluate(50)["return_mean"] > 9  # A flat network earns 9.4 to 9.6.


@pytest.mark.long
def test_a_forbidden_row_that_matters_is_learned_from(tmp_path):
    settings = {"env.id": TASKS + "LikeTheForbidden", "train.env_steps": 5000, "eval.every_steps": 0}
    run = rle.Experiment(settings, tmp_path)
    run.train()
    assert run.config.network.items == ["table"]
    assert run.evaluate(50)["return_mean"] > 8.5  # Without sight of it, under 5.


@pytest.mark.long
@pytest.mark.parametrize("algo, settings", [("cql", {}), ("bc", {}), ("iql", CONTINUOUS)])
def test_logs_are_learned_from_and_estimated_on(tmp_path, algo, settings):
    player, log = (
        rle.Experiment(tiny(TASKS + "Orders", None, settings), tmp_path / "player"),
        tmp_path / "log.npz",
    )
    player.train()
    player.evaluate(20, record=log)
    run = rle.Experiment({"data.files": [log], "data.updates": 20, "agent.algo": algo}, tmp_path / "run")
    run.train()
    assert sorted(run.config.network.items) == ["kind", "sales", "stock"]
    run.export(tmp_path / "export")
    if algo == "cql":
        assert run.evaluate(data=log, estimate=True)["outside_share"] < 1


@pytest.mark.long
def test_goals_leave_auto_off_and_work_with_a_list(tmp_path):
    config = tiny("rl_estimator.envs.applied:BitFlip", "dqn", {"env.kwargs.bits": 5})
    assert rle.Experiment(config, tmp_path).config.network.items == []
    parts = ["observation", "achieved_goal", "desired_goal"]
    assert rle.Experiment(rle.load_config(config, {"network.items": parts}), tmp_path).train()["updates"]


@pytest.mark.long
def test_ray_actors_play_with_the_shared_network(tmp_path):
    pytest.importorskip("ray")
    run = rle.Experiment(tiny(TASKS + "Cheapest", "dqn", {"distributed.actors": 1}), tmp_path)
    assert run.train()["updates"] and run.config.network.items == ["offers"]


@pytest.mark.long
def test_a_warm_start_inherits_items_and_their_weights(trained, tmp_path):
    settings = {
        "env.id": TASKS + "Cheapest",
        "train.warm_start_from": trained.model_dir,
        "train.env_steps": 1200,
    }
    run = rle.Experiment({**settings, "eval.min_steps": 0}, tmp_path / "warm")
    run.train()
    assert run.evaluate(20, checkpoint=0)["return_mean"] == trained.evaluate(20)["return_mean"]
    with pytest.raises(UserError, match="network.items"):
        rle.Experiment({**settings, "network.items": []}, tmp_path / "flat").train()


@pytest.mark.long
def test_auto_is_off_after_a_flat_run_and_where_its_exports_are_served(trained, tmp_path, capsys):
    def items(settings, **functions):
        config = tiny(TASKS + "Cheapest", None, {"eval.every_steps": 64, **settings})
        return rle.Experiment(config, tmp_path / "new", **functions).config.network.items

    flat = rle.Experiment(tiny(TASKS + "Cheapest", None, {"network.items": []}), tmp_path / "flat")
    flat.train()
    assert "like items" not in capsys.readouterr().err
    flat.export(tmp_path / "flat_exports")
    trained.export(tmp_path / "item_exports")
    stored = flat.model_dir / "config.yaml"
    assert "  items: []\n" in stored.read_text()
    stored.write_text(stored.read_text().replace("  items: []\n", ""))  # As a release without items wrote it.
    assert rle.Experiment(None, flat.model_dir).config.network.items == []
    assert items({"train.warm_start_from": flat.model_dir, "network.items": "auto"}) == []
    assert items({"checkpoint.export_best_to": tmp_path / "flat_exports"}) == []
    assert items({"checkpoint.export_best_to": tmp_path / "item_exports"}) == ["offers"]
    assert items({}, torso_fn=lambda: None) == []
    rle.Experiment(tiny(TASKS + "Cheapest"), tmp_path / "said").train()
    assert "5 like items" in capsys.readouterr().err


@pytest.mark.long
def test_a_model_fn_of_your_own_goes_without_items(tmp_path):
    def train(folder, settings):
        parts = rle.EstimatorParts(tiny(TASKS + "Unlike", "dqn", {"train.updates": 1, **settings}), folder)

        def model_fn(features, mode, config):
            loss = tf.reduce_mean(features["reward"])
            spec = tf.estimator.EstimatorSpec(
                mode, loss=loss, train_op=tf.train.get_global_step().assign_add(1)
            )
            return parts.attach(
                spec, config, lambda inputs: tf.argmax(inputs["observation"][:, :, 0], axis=1)
            )

        tf.estimator.Estimator(model_fn, str(folder)).train(parts.train_input_fn)

    train(tmp_path / "auto", {})
    assert rle.Experiment(None, tmp_path / "auto").config.network.items == []
    with pytest.raises(UserError, match="network.items works only with our model_fn"):
        train(tmp_path / "named", {"network.items": ["observation"]})


@pytest.mark.long
def test_a_warm_start_reads_items_in_other_units(trained, tmp_path, caplog):
    settings = {"env.id": TASKS + "Cheapest", "env.kwargs.unit": 100, "train.env_steps": 1200}
    run = rle.Experiment(
        {**settings, "train.warm_start_from": trained.model_dir, "eval.min_steps": 0}, tmp_path
    )
    run.train()
    assert "observation_offers, at [0, 1]" in caplog.text
    assert run.evaluate(20, checkpoint=0)["return_mean"] > 7.5
