"""Missing numbers, rare and new categories, ids and allowed actions: from the table to the export."""

import dataclasses
import json

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.model.networks.encoder import Encoder
from rl_estimator.offline.estimates.logged_actions import of_rule
from rl_estimator.offline.log_files import read_log
from rl_estimator.offline.log_summary import summary
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.system.compat import tf
from tests.offline.test_logs import Steering
from tests.offline.test_table_readings import COLUMNS, table
from tests.policies.serving.clients import serving
from tests.runs import tables
from tests.runs.walks import AfterRound, everything

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(text, spec=None, **data):
        (tmp_path / "log.csv").write_text(text)
        return read_log([tmp_path / "log.csv"], rle.load_config({"data": {**COLUMNS, **data}}), spec, False)

    return read


def test_a_worked_table_with_gaps(read):
    text = table(x=[1, "", 3, "NULL", 8], member=["yes", "no", "", "no", "no"], full=[2], sky=["sun", ""])
    names = ["x", "member", "full", "sky"]
    log = read(text, observation=names)
    numbers, sky = log.spec.inputs
    assert (numbers.fill, numbers.gaps, sky.labels) == ((3, 0, 2), (0, 1), ("sun", ""))
    filled = [[1, 1, 2, 0, 0], [3, 0, 2, 1, 0], [3, 0, 2, 0, 1], [3, 0, 2, 1, 0], [8, 0, 2, 0, 0]]
    assert numbers.filled(log.observations["observation"]).tolist() == filled
    np.testing.assert_equal(log.spec.as_columns(log.observations, {})["x"], [1, NAN, 3, NAN, 8])
    assert log.spec.as_columns(log.observations, {})["sky"].tolist() == ["sun", "", "sun", "", "sun"]
    assert summary(log, rle.load_config({"data.observation": names}).data)[1] == (
        "  Observation: observation is x, member, full; x is missing in 2 rows (40%); member is missing in "
        "1 row (20%); sky is one of sun, (empty)."
    )
    stored = EnvSpec.from_json(json.loads(json.dumps(log.spec.to_json())))
    assert dataclasses.asdict(stored) == dataclasses.asdict(log.spec)
    assert read(text.replace("NULL", "-nan"), stored, observation=names).digest() == log.digest()
    for nothing in (None, NAN, ""):
        row = stored.flatten({"x": nothing, "member": "yes", "full": 2, "sky": nothing})
        np.testing.assert_equal(row, {"observation": [NAN, 1, 2], "observation_sky": 1})
    with pytest.raises(rle.UserError, match="must be finite"):
        stored.flatten({"x": np.inf, "member": "yes", "full": 2, "sky": "sun"})


def test_the_encoder_by_hand():
    numbers = Input("numbers", "box", (2,), "float32", fill=(3.0, 5.0), gaps=(1,))
    sky = Input("sky", "categorical", (), "int64", (), (3,), (0,), other=True, fill=(0.25, 0.75))
    city = dataclasses.replace(sky, name="city", fill=())
    rows = {"numbers": np.float32([[1, 7], [NAN, NAN], [5, 3]]), "sky": [0, 1, 2], "city": [0, 1, 2]}
    with tf.Graph().as_default(), tf.Session() as session:
        encoder = Encoder(rle.load_config(), EnvSpec((numbers, sky, city), None))
        raw = {name: tf.constant(x) for name, x in rows.items()}
        session.run(tf.global_variables_initializer())
        session.run(encoder.update(raw))
        encoded = session.run(encoder(raw))
    z = 1.5**0.5
    np.testing.assert_allclose(encoded["numbers"], [[-z, z, 0], [0, 0, 1], [z, -z, 0]], atol=1e-6)
    assert encoded["sky"].tolist() == [[1, 0, 0], [0, 1, 0], [0.25, 0.75, 0]]
    assert encoded["city"].tolist() == np.eye(3).tolist()


def test_what_is_rare_is_other_and_too_few_gaps_get_no_flag(read, caplog):
    cities = ["Leeds"] * 600 + ["leeds"] + ["York"] * 390 + ["Bath"] * 5 + ["Ely"] * 4
    log = read(table(x=[""] * 4 + [1] * 996, city=cities), observation=["x", "city"])
    numbers, city = log.spec.inputs
    assert city.labels == ("Bath", "Leeds", "York") and numbers.gaps == ()
    assert np.bincount(log.observations[city.name]).tolist() == [5, 601, 390, 4]
    assert city.fill == (5 / 996, 601 / 996, 390 / 996)
    assert read(table(x=[*cities, "Hull"])).spec.inputs[0].fill == ()  # Five rows teach what "other" means.
    assert not caplog.text
    read(table(x=["", 1], town=["Hull", "Hull", "York"]), log.spec, observation=["x", "town"])
    assert "2 of 3 rows have no number in x" in caplog.text and "is new in city" in caplog.text


def test_a_rule_sees_the_labels_that_are_other_to_the_policy(read, tmp_path):
    spec = read(table(x=["Leeds", "York"])).spec
    (tmp_path / "later.csv").write_text(table(x=["Ely", "YORK", "", "007"]))
    log = read_log([tmp_path / "later.csv"], rle.load_config({"data": COLUMNS}), spec, keeps_others=True)
    seen = []
    of_rule(lambda row: seen.append(row["x"]) or 0, log.take(np.array([3, 0, 1, 2])), 0)
    assert seen == ["007", "Ely", "York", ""]


def test_a_rule_sees_the_columns_that_the_policy_does_not_and_none_of_the_outcome(tmp_path):
    rows = ["episode;day;x;action;reward;score;tier;;twice;twice", "a;2;0,5;0;1;1,25;Gold;;1;1"]
    (tmp_path / "log.csv").write_text("\n".join([*rows, "a;1;1,5;1;0;NA;12 kg;;1;1"]))
    data = {"observation": "x", "action": "action", "time": "day", "last_row": "terminated"}
    seen = []
    log = read_log([tmp_path / "log.csv"], rle.load_config({"data": data}), keeps_others=True)
    of_rule(lambda row: seen.append(row) or 0, log.take(np.array([0])), 0)
    first = {"x": 1.5, "episode": "a", "day": 1, "score": NAN, "tier": "12 kg"}
    np.testing.assert_equal(
        seen, [first, {"x": 0.5, "episode": "a", "day": 2, "score": 1.25, "tier": "Gold"}]
    )


def test_ids_keep_their_spelling_and_may_be_many(read):
    assert read(table(x=["007", "7", "a", "b", "c"])).spec.inputs[0].labels == ("007", "7", "a", "b", "c")
    (field,) = read(table(x=[f"u{n}" for n in range(5000)], rows=25_000)).spec.inputs
    assert field.is_embedded and field.sizes == (5001,)
    unique = read(table(x=[f"u{n}" for n in range(5000)]))
    assert np.bincount(unique.observations["observation"]).tolist() == [1, 4999]


def test_a_run_from_before_other_refuses_as_it_did(read):
    spec = read(table(x=[1, 2], sky=["rain", "sun"]), observation=["x", "sky"]).spec
    numbers = dataclasses.replace(spec.inputs[0], fill=())
    sky = dataclasses.replace(spec.inputs[1], other=False, fill=(), sizes=(2,))
    old = dataclasses.replace(spec, inputs=(numbers, sky))
    assert "other" not in json.dumps(old.to_json())
    for x, word, message in [("", "sun", "row 2, column x, is empty"), (1, "snow", "row 2, column sky")]:
        with pytest.raises(rle.UserError, match=message):
            read(table(x=[x], sky=[word]), old, observation=["x", "sky"])
        with pytest.raises(rle.UserError):
            old.flatten({"x": x or NAN, "sky": word})


OFFERS = {"action": ["ship", "free ship", "none"], "can_ship": [1, 0, 0], "canFreeShip": ["no", "yes", "no"]}


def test_allowed_columns_are_matched_by_name_or_else_by_order(read):
    text = table(**OFFERS, none_ok=[1], a=[0, 1, 0], b=[1], c=[1, 0, 0], can_call=[0])
    log = read(text, allowed=["can_ship", "none_ok", "can_call", "canFreeShip"])
    assert list(log.spec.actions.choices) == ["ship", "none", "free ship"]  # A caller's mask has that order.
    assert log.observations["action_mask"].tolist() == [[1, 1, 0], [0, 1, 1], [0, 1, 0]]
    log = read(text, allowed=["a", "b", "c"])
    assert log.observations["action_mask"].tolist() == [[0, 1, 1], [1, 1, 0], [0, 1, 0]]
    assert "Allowed: free ship by a, none by b, ship by c." in summary(log, rle.load_config().data)[3]
    for allowed, message in [
        (["a", "b"], "names 2 columns, and the actions are free ship, none, ship"),
        (["can_ship", "b", "c"], "can_ship for the action free ship"),
        (["c", "b", "a"], "row 2, column action.*forbid"),
        (["a", "b", "x"], "row 4, column x.*true or false"),
    ]:
        with pytest.raises(rle.UserError, match=message):
            read(text, allowed=allowed)
    with pytest.raises(rle.UserError, match="Give data.allowed"):
        read(text, log.spec)
    with pytest.raises(rle.UserError, match="no action mask"):
        read(text, read(text).spec, allowed=["a", "b", "c"])


def test_only_a_row_that_is_no_step_may_leave_open_what_it_allowed(read):
    text = table(episode=[1], action=[1, 2, ""], may_2=[0, 1, ""], may_1=[1, 0, ""], reward=[1, 1, ""])
    log = read(text, allowed=["may_2", "may_1"])
    assert log.observations["action_mask"].tolist() == [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(rle.UserError, match="row 3, column may_2, is empty"):
        read(table(action=[1, 2], may_2=[0, ""], may_1=[1]), allowed=["may_2", "may_1"])


def shops(path, rows=6000, levels=300, first=0, episode_steps=1):
    """`hat` pays in odd shops, and `coat` in even ones; but `boots` pays most where the income is missing."""
    random, lines = np.random.default_rng(first), []
    for row in range(rows):
        shop, is_missing, has_boots = first + row % levels, random.random() < 0.2, random.random() < 0.8
        offer = random.choice(["coat", "hat", "boots"][: 2 + has_boots])
        pay = 2 * is_missing if offer == "boots" else float((offer == "hat") == shop % 2)
        seen = ["" if is_missing else random.normal(), f"s{shop}", random.choice(["rain", "sun"])]
        lines.append([row // episode_steps, *seen, 1, 1, int(has_boots), offer, pay])
    tables.write(path, "episode income shop sky may_coat may_hat may_boots offer reward".split(), lines)
    names = {"observation": ["income", "shop", "sky"], "allowed": ["may_coat", "may_hat", "may_boots"]}
    return {"data": {"files": [path], "action": "offer", "last_row": "terminated", **names}}


def row(income=0.0, shop="s0", sky="sun", may_boots=True):
    return {
        "income": income,
        "shop": shop,
        "sky": sky,
        "may_coat": 1,
        "may_hat": "yes",
        "may_boots": may_boots,
    }


@pytest.mark.long
def test_gaps_ids_and_allowed_actions_are_learned_and_shipped(tmp_path):
    settings = {**shops(tmp_path / "log.csv"), "data.updates": 1500, "agent.algo": "dqn"}
    run = rle.Experiment(settings, tmp_path / "run")
    run.train()
    exports = [run.export(tmp_path / form, format=form) for form in ("saved_model", "onnx")]
    for policy in (run.policy(), *map(rle.load_policy, exports)):
        chosen = [policy.act(row(shop=f"s{shop}"))[0] for shop in range(300)]
        assert np.mean(np.array(chosen) == ["coat", "hat"] * 150) > 0.95
        assert policy.act(row(income=None))[0] == "boots"
        assert policy.act(row(income=None, may_boots=False))[0] != "boots"
        assert policy.act(row(income=NAN, shop="new", sky="snow"))[0] == "boots"
    for form in ("saved_model", "onnx"):
        request = {"observation": [[None], [NAN]], "action_mask": [[True] * 3] * 2}
        with serving(tmp_path / form) as client:
            request.update(observation_shop=["s1", "new"], observation_sky=[None, "sun"])
            assert client.call(":predict", {"inputs": request})[1]["outputs"]["action"] == ["boots"] * 2
            assert client.metric("rl_estimator_missing_numbers_total", input="observation") == 2
    assert np.isfinite(run.evaluate(data=tmp_path / "log.csv", estimate=True)["loss"])


@pytest.mark.long
@pytest.mark.parametrize(
    "more", [{"env.frame_stack": 3, "train.xla": True}, {"network.history": 2}, {"network.core": "gru"}]
)
def test_a_policy_with_memory_and_gaps_resumes_and_exports_exactly(tmp_path, more):
    log = shops(tmp_path / "log.csv", rows=900, levels=150, episode_steps=30)
    settings = tables.brief(log, **more)
    rle.Experiment(settings, tmp_path / "whole").train()
    rle.Experiment(settings, tmp_path / "parts").train([AfterRound(3)])
    run = rle.Experiment(None, tmp_path / "parts")
    run.train()
    assert everything(tmp_path / "parts") == everything(tmp_path / "whole")

    def last_values(policy, first_income):
        state = policy.initial_state()
        for income in (first_income, 1.0):
            outputs = policy.predict(row(income), state)
            state = outputs["next_state"]
        return outputs["q_values"]

    own, median = last_values(run.policy(), None), run.policy().spec.inputs[0].fill[0]
    assert np.abs(own - last_values(run.policy(), median)).max() > 1e-4  # It remembers the gap.
    for form in ("saved_model", "onnx"):
        exported = rle.load_policy(run.export(tmp_path / form, format=form))
        np.testing.assert_allclose(last_values(exported, None), own, atol=1e-5)


FROZEN = {"agent.learning_rate": 1e-12}


@pytest.mark.long
def test_a_warm_start_keeps_the_old_values_and_gains_new_ids_and_gaps(tmp_path):
    log = shops(tmp_path / "log.csv", rows=900, levels=150)
    text = (tmp_path / "log.csv").read_text()
    (tmp_path / "log.csv").write_text(text.replace(",,", ",0,"))
    old = rle.Experiment(tables.brief(log, **{"agent.normalize_rewards": False}), tmp_path / "old")
    old.train()
    later = shops(tmp_path / "later.csv", rows=900, levels=150, first=100)
    (tmp_path / "later.csv").write_text((tmp_path / "later.csv").read_text().replace("rain", "fog"))
    settings = tables.brief(later, **FROZEN, **{"train.warm_start_from": old.model_dir})
    new = rle.Experiment(settings, tmp_path / "new")
    new.train()
    before, after = old.policy(), new.policy()
    assert [len(x) for x in after.labels.values()] == [250, 3] and after.spec.inputs[0].gaps == (0,)
    for seen in (row(shop="s3"), row(shop="s120", sky="rain"), row(None, shop="s240")):
        np.testing.assert_allclose(*(x.predict(seen)["q_values"] for x in (before, after)), atol=1e-4)


@pytest.mark.long
def test_gaps_in_a_table_that_fills_an_environments_spaces(tmp_path):
    rows = [
        [episode, "" if step % 4 == 0 else step / 10, 0.1 * episode, 1]
        for episode in range(5)
        for step in range(9)
    ]
    path = tables.write(tmp_path / "log.csv", ["episode", "place", "push", "reward"], rows)
    log = {"data": {"files": [path], "observation": "place", "action": "push"}}
    old = rle.Experiment(tables.brief(log), tmp_path / "old", env_fn=Steering)
    old.train()
    assert old.evaluate(episodes=1)["length_mean"] == 10 and np.isfinite(old.policy().act([NAN])[0])
    settings = {"train.warm_start_from": old.model_dir, "train.env_steps": 64, "train.warmup_steps": 32}
    settings.update({**FROZEN, "agent.actor_learning_rate": 1e-12, "eval.every_steps": 0})
    new = rle.Experiment(settings, tmp_path / "new", env_fn=Steering)
    new.train()
    np.testing.assert_allclose(new.policy().act([1.0])[0], old.policy().act([1.0])[0], atol=0.05)
