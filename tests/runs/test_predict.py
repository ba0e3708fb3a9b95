"""`predict`, against `Policy.act` on one row at a time."""

import csv
import gzip
import json

import duckdb
import numpy as np
import openpyxl
import pytest

import rl_estimator as rle
from rl_estimator.policies.policy import Policy
from rl_estimator.runs import prediction
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.specs.actions import BoxActions
from tests.offline.test_gaps import shops
from tests.offline.test_table_forms import workbook
from tests.runs import tables
from tests.support import TINY


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(prediction, "MOST_ROWS_A_WINDOW", 7)


def adder(state_size=0, **data):
    """It adds up its state, `x` or else 9, and 100 for Köln or 200 for "other"."""
    x = Input("observation", "box", (1,), "float32", (0,), fill=(9.0,))
    city = Input("city", "categorical", (), "int64", ("city",), (3,), (0,), labels=("NY", "Köln"), other=True)
    spec = EnvSpec((x, city), BoxActions((0.0,), (1e4,), (), "float32"), ("x", "city"))

    def run(inputs, names):
        total = x.filled(inputs["observation"]) + 100 * inputs["city"][:, None] + inputs.get("state", 0)
        return {name: np.float32(total[:, 0] if name == "action" else total) for name in names}

    described = {"spaces": spec.to_json(), "state_size": state_size, "inputs": {}, "outputs": {"action": {}}}
    return Policy(run, {**described, "config": {"data": data}})


def rows_of(path, **form):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **form))


def test_each_row_comes_back_as_it_was_with_its_decision(tmp_path):
    rows = [
        ["007", "$1.10", "NY"],
        ["two\nlines", "", "ny"],
        ['a "b", c', "-3", "köln"],
        ["", "4", "Ely"],
    ] * 5
    path = tables.write(tmp_path / "in.csv", ["decision", "X", "city"], rows)
    result = rle.predict(adder(), path, tmp_path / "new" / "out.csv")
    expected = [[*row, own] for row, own in zip(rows, ["1.1", "9.0", "97.0", "204.0"] * 5)]
    assert rows_of(tmp_path / "new" / "out.csv") == [["decision", "X", "city", "decision_2"], *expected]
    assert result == {
        "rows": 20,
        "columns": ["decision_2"],
        "decisions": {},
        "other": {"city": 5},
        "missing": {"x": 5},
    }


def test_a_spreadsheets_file_keeps_its_form_and_gains_no_formula(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+A1", "-1+A1", "\t=A1", "-2,5*A1"]
    texts = [*formulas, "-2,5 €", "-", "007", "a=b", "12345678901234567", "#N/A"]
    lines = ["=note;x;city", *(f"{text};-1,5;Köln" for text in texts)]
    (tmp_path / "in.csv").write_bytes("\r\n".join(lines).encode("cp1252"))
    for name in ("out.csv", "out.xlsx", "out.parquet", "out.tsv.gz"):
        rle.predict(adder(), tmp_path / "in.csv", tmp_path / name)
    expected = [["'" * (text in formulas) + text, "-1,5", "Köln", "98,5"] for text in texts]
    assert rows_of(tmp_path / "out.csv", delimiter=";") == [
        ["\ufeff'=note", "x", "city", "decision"],
        *expected,
    ]
    assert "007\t-1,5\tKöln\t98,5" in gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).decode()
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values)[1:] == [(text, -1.5, "Köln", 98.5) for text in texts]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert duckdb.sql(f"FROM '{tmp_path}/out.parquet'").fetchall() == [
        (x, "-1,5", "Köln", 98.5) for x in texts
    ]


@pytest.mark.long
def test_parquet_and_workbooks_keep_their_types(tmp_path):
    select = "SELECT i::INT AS x, 'NY' AS city, DATE '2024-03-01' AS \"a \"\"day\", NULL::DOUBLE AS y"
    select += " FROM range({}) t(i)"
    (tmp_path / "in").mkdir()
    for name, numbers in (("a", "0, 9"), ("b", "9, 20")):
        duckdb.sql(f"COPY ({select.format(numbers)}) TO '{tmp_path}/in/{name}.parquet'")
    rle.predict(adder(), tmp_path / "in", tmp_path / "out.parquet")
    written, expected = map(
        duckdb.sql,
        (f"FROM '{tmp_path}/out.parquet'", f"SELECT *, x::DOUBLE AS decision FROM ({select.format(20)})"),
    )
    assert (written.description, written.fetchall()) == (expected.description, expected.fetchall())
    path = workbook(
        tmp_path / "in.xlsx",
        rows=[["Title"], ["id", "x", "city"], ["12", 1.125, "NY"], [], [12, None, "Köln"]],
    )
    rle.predict(adder(), path, tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1:] == [
        ("12", 1.125, "NY", 1.125),
        (12, None, "Köln", 109),
    ]


@pytest.mark.parametrize("data", [{"episode": "id"}, {"episode": "id", "time": "t"}, {"terminated": "end"}])
def test_state_follows_each_episode_through_interleaved_rows_and_windows(tmp_path, data):
    random = np.random.default_rng(0)
    ids = random.choice(["7", "007", "10", "9"], 36, p=[0.55, 0.15, 0.15, 0.15])
    rows = [
        [own, t, n + 1, "NY", int(n in (2, 6, 30))]
        for n, (own, t) in enumerate(zip(ids, random.permutation(36)))
    ]
    path = tables.write(tmp_path / "in.csv", ["id", "t", "x", "city", "end"], rows)
    rle.predict(adder(1, truncated="absent", **data), path, tmp_path / "out.csv")
    totals, expected = {}, {}
    for own, _, x, _, end in sorted(rows, key=lambda row: row[1] * ("time" in data)):
        key = own if "episode" in data else None
        expected[x] = totals.get(key, 0) + x
        totals[key] = 0 if end and "terminated" in data else expected[x]
    assert [float(row[-1]) for row in rows_of(tmp_path / "out.csv")[1:]] == [expected[row[2]] for row in rows]


@pytest.mark.long
def test_a_refusal_names_its_cause_and_leaves_the_old_output(tmp_path):
    path = tables.write(
        tmp_path / "in.csv", ["id", "x", "city"], [[n % 3, "many" if n == 17 else n, "NY"] for n in range(20)]
    )
    (tmp_path / "out.csv").write_text("old")
    for policy, out, more, message in [
        (adder(), "out.csv", {}, "in.csv, row 19, column x, holds 'many'"),
        (adder(1, episode="id"), "out.csv", {}, "in.csv, row 19, column x"),
        (adder(1), "out.csv", {}, "data.episode=NAME"),
        (adder(observation=["y", "city"]), "out.csv", {}, "no column y"),
        (adder(), "in.csv", {}, "the table itself"),
        (adder(), "out.json", {}, "ends in .csv"),
        (adder(), "out.csv", {"overrides": {"seed": 1}}, "seed cannot be set"),
        (adder(), "out.csv", {"outputs": ["value"]}, "value is not an output"),
        (adder(observation=["id", "city"]), "in.csv/out.csv", {}, "Cannot write"),
    ]:
        with pytest.raises(rle.UserError, match=message):
            rle.predict(policy, path, tmp_path / out, **more)
    assert {file.name for file in tmp_path.iterdir()} == {"in.csv", "out.csv"}
    assert (tmp_path / "out.csv").read_text() == "old"


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_without_rows_gives_one_without_rows(tmp_path, suffix):
    path = tables.write(tmp_path / "in.csv", ["x", "city"], [])
    assert rle.predict(adder(), path, tmp_path / f"out{suffix}")["rows"] == 0
    written = duckdb.sql(f"FROM '{tmp_path}/out{suffix}'")
    assert (written.columns, written.fetchall()) == (["x", "city", "decision"], [])


@pytest.mark.long
@pytest.mark.parametrize("more", [{}, {"network.history": 2}, {"network.core": "gru"}])
def test_the_command_agrees_with_act(command, tmp_path, more):
    log = shops(tmp_path / "log.csv", rows=900, levels=150, episode_steps=30)
    run = rle.Experiment(tables.brief(log, **more), tmp_path / "run")
    run.train()
    shops(tmp_path / "later.csv", rows=60, levels=20, first=140, episode_steps=20)
    header, *rows = rows_of(tmp_path / "later.csv")
    for row in rows[::3]:
        row[header.index("offer")] = ""  # Not decided yet.
    tables.write(tmp_path / "later.csv", header, rows)
    policy, expected = run.policy(), []
    for number, row in enumerate(dict(zip(header, row)) for row in rows):
        if number % 20 == 0:
            state = policy.initial_state()
        seen = {
            **row,
            **{name: float(row[name] or "nan") for name in header if name == "income" or "may" in name},
        }
        values = policy.predict(seen, state)["q_values"]
        action, state = policy.act(seen, state)
        state = policy.record_action(state, row["offer"] or action)
        expected.append((action, values))
    for source in (run.model_dir, *(run.export(tmp_path / x, format=x) for x in ("saved_model", "onnx"))):
        flags = [f"--export_dir={source}", f"--data={tmp_path}/later.csv", f"--out={tmp_path}/out.csv"]
        result = json.loads(command("predict", *flags, "--outputs=q_values", "--json").out)
        names, *written = (row[len(header) :] for row in rows_of(tmp_path / "out.csv"))
        assert names == ["decision", "q_values_coat", "q_values_hat", "q_values_boots"]
        assert [row[0] for row in written] == [action for action, _ in expected]
        np.testing.assert_allclose(
            np.float32([row[1:] for row in written]), [x for _, x in expected], atol=1e-4
        )
        assert result["other"] == {"shop": 30} and sum(result["decisions"]["decision"].values()) == 60
    assert 'taken as "other": shop in 30 (50%)' in command("predict", *flags).out


@pytest.mark.long
def test_a_policy_from_an_environment_takes_the_columns_that_are_named(tmp_path):
    run = rle.Experiment({**TINY, "env.id": "Pendulum-v1", "network.history": 0}, tmp_path / "run")
    run.train()
    seen = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    path = tables.write(tmp_path / "in.csv", ["speed", "cos", "sin"], seen[:, [2, 0, 1]])
    with pytest.raises(rle.UserError, match="in this order: 3 for observation"):
        rle.predict(run.model_dir, path, tmp_path / "out.csv")
    rle.predict(run.model_dir, path, tmp_path / "out.csv", {"data.observation": ["cos", "sin", "speed"]})
    written = np.float32(rows_of(tmp_path / "out.csv")[1:])[:, 3:]
    np.testing.assert_allclose(written, run.policy().act(seen)[0], atol=1e-5)
