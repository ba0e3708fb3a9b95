"""Every allowed pair of a table's features trains, resumes exactly, is estimated, and decides as trained."""

import csv
import importlib.util

import duckdb
import numpy as np
import openpyxl
import pytest

import rl_estimator as rle
from tests.combinations.checks import FORMATS, PATHS, assert_no_fallback, assert_same_runs, exported, stop_at
from tests.combinations.covering import Axes, name_of
from tests.runs.tables import brief, write

ROWS, UPDATES = 240, 12
CHOICES = {"labels": ["boots", "coat", "hat"], "prices": [4.99, 9.99, 14.99]}
SWITCHES = {
    "allowed": {"data.allowed": ["may_0", "may_1", "may_2"]},
    "probability": {"data.probability": "chance"},
    "holdout": {"data.holdout": 0.3},
    "prioritized": {"replay.prioritized": True},
    "history": {"network.history": 2},
}
AXES = {
    "algo": ["fqi", "cql", "iql"],
    "actions": [*CHOICES, "amounts"],
    "source": ["csv", "parquet", "xlsx", "frame"],  # Without pandas, a CSV file stands in for the frame.
    "last_row": [None, "terminated", "cut"],  # With None, each row is an episode.
    **dict.fromkeys([*SWITCHES, "gaps", "warm_start"], [False, True]),
    "path": ["session", "c"],
    "format": list(FORMATS),
}
REFUSED = [
    {"algo": ["fqi", "cql"], "actions": ["amounts"]},
    {"algo": ["fqi"], "history": [True]},
    {"actions": ["amounts"], "allowed": [True]},
]
POINTLESS = [{"actions": ["amounts"], "probability": [True]}, {"last_row": [None], "history": [True]}]
TABLES = Axes(AXES, REFUSED + POINTLESS)


def table_of(case):
    random = np.random.default_rng(0)
    age, barred = random.uniform(18, 80, ROWS), random.integers(3, size=ROWS)
    choice = (barred + random.integers(1, 3, ROWS)) % 3
    offers = CHOICES.get(case["actions"])
    table = {
        "town": random.choice(["bath", "york"], ROWS),
        "age": np.where(case["gaps"] & (random.random(ROWS) < 0.2), None, age),
        "offer": np.take(offers, choice) if offers else choice + random.random(ROWS),
        "reward": choice * (age - 50) / 10 + random.normal(size=ROWS),
        "chance": np.full(ROWS, 0.5),
        **{f"may_{index}": barred != index for index in range(3)},
    }
    table.update({"episode": np.arange(ROWS) // 4} if case["last_row"] else {})
    return {name: column.tolist() for name, column in table.items()}


def source_of(case, folder):
    table, path = table_of(case), folder / f"log.{case['source']}"
    rows = list(zip(*table.values()))
    as_csv = write(folder / "log.csv", table, rows)
    if case["source"] == "parquet":
        with duckdb.connect() as database:
            database.read_csv(str(as_csv)).write_parquet(str(path))
    elif case["source"] == "xlsx":
        book = openpyxl.Workbook()
        for row in (list(table), *rows):
            book.active.append(row)
        book.save(path)
    elif case["source"] == "frame" and importlib.util.find_spec("pandas"):
        return importlib.import_module("pandas").DataFrame(table)
    return path if path.exists() else as_csv


def experiment(case, folder, name, data):
    settings = {
        **{key: x for switch, own in SWITCHES.items() if case[switch] for key, x in own.items()},
        **PATHS[case["path"]],
        "agent.algo": case["algo"],
        "data.last_row": case["last_row"] or "auto",
        "data.updates": UPDATES,
        "train.warm_start_from": folder / "earlier" if case["warm_start"] else None,
    }
    columns = {"data.observation": ["town", "age"], "data.action": ["offer"]}
    return rle.Experiment(brief(columns, **settings), folder / name, data=data)


def is_wanted(one, other):
    """CQL and IQL meet the features that are not a table's own in test_pairs.py."""
    is_own = one[0] in ("source", "last_row", "allowed", "holdout", "gaps") or one == ("algo", "fqi")
    return is_own and bool(one[1]) and bool(other[1])


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        is_run = metafunc.config.option.markexpr != "not long"
        metafunc.parametrize("case", TABLES.covering(is_wanted) if is_run else [{}], ids=name_of)


@pytest.mark.long
def test_a_table_resumes_exactly_and_its_export_decides_as_trained(case, tmp_path, caplog):
    data, table = source_of(case, tmp_path), table_of(case)
    if case["warm_start"]:
        experiment({**case, "warm_start": False, "path": "session"}, tmp_path, "earlier", data).train()
    whole = experiment(case, tmp_path, "whole", data).train()
    assert 0 < experiment(case, tmp_path, "parts", data).train(callback=stop_at(4))["updates"] < UPDATES
    run = experiment(case, tmp_path, "parts", data)
    assert {**run.train(), "wall_seconds": 0} == {**whole, "wall_seconds": 0}
    assert_same_runs(tmp_path / "whole", tmp_path / "parts")

    def rule(row, action_mask=(True,)):
        return CHOICES.get(case["actions"], [1.0])[np.argmax(action_mask)]

    scores = run.evaluate(data=data, estimate=True, baseline=rule)
    assert np.isfinite(scores["loss"])
    assert scores["baseline_estimated_return"] is not None or scores["warnings"]

    decisions = []
    for name, policy in {
        "own": run.policy("latest"),
        "export": exported(run, tmp_path, case["format"]),
    }.items():
        rle.predict(policy, data, tmp_path / f"{name}.csv")
        rows = csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines())
        decisions.append([(str if case["actions"] == "labels" else float)(row["decision"]) for row in rows])
    assert decisions[1] == pytest.approx(decisions[0], abs=1e-4)
    if case["allowed"]:
        places = map(CHOICES[case["actions"]].index, decisions[1])
        assert all(table[f"may_{place}"][row] for row, place in enumerate(places))
    assert_no_fallback(caplog.text)


@pytest.mark.long
def test_every_other_pair_is_refused_before_training(tmp_path):
    for case in (case for rule in REFUSED for case in TABLES.breaking(rule)):
        with pytest.raises(rle.UserError):
            experiment(case, tmp_path, "run", source_of(case, tmp_path))
    assert not (tmp_path / "run").exists()
