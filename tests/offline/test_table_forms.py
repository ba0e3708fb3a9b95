"""The same table with amounts of money, in Excel's encodings, as a workbook and as a frame."""

import datetime
import gzip

import numpy as np
import openpyxl
import pytest

import rl_estimator as rle
from rl_estimator.offline.table_files import MAX_LINE_BYTES
from tests.offline.test_table_readings import COLUMNS, order_of, read, read_path  # noqa: F401
from tests.runs import tables
from tests.runs.walks import AfterRound, everything

# ruff: noqa: F811


def priced(*cells):
    return "x;action;reward\n" + "".join(f"{x};{n % 2};{x}\n" for n, x in enumerate(cells))


@pytest.mark.parametrize(
    "amounts",
    [
        {
            "$1,234.50": 1234.5,
            "-$3": -3,
            "$-4": -4,
            "($5.25)": -5.25,
            " $ (6) ": -6,
            " $ - ": 0,
            "7": 7,
            "$.50": 0.5,
        },
        {"1.234,50 €": 1234.5, "−3\u00a0€": -3, "€ 4,25": 4.25, "- €": 0, "1\u202f000 €": 1000},
        {"£1,450": 1450, "£850": 850, "(3.5)": -3.5},
        {"R$ 1.200,75": 1200.75, "R$ 2": 2},
        {"CHF 1'200.50": 1200.5, "2 CHF": 2},
    ],
)
def test_amounts_of_money_are_numbers(read, amounts):
    log = read(priced(*amounts))
    assert order_of(log) == log.rewards.tolist() == list(amounts.values())


@pytest.mark.parametrize(
    "cells, message",
    [
        (["$1", "2", "€3"], r"row 4, column reward, holds '€3'. Earlier rows are in \$"),
        (["1.450 €", "850 €"], "Set data.decimal"),
        (["$1", "$2k"], r"row 3, column reward, holds '\$2k'"),
        (["$1", "-$-2"], "row 3, column reward"),
    ],
)
def test_amounts_that_are_unclear_are_refused(read, cells, message):
    with pytest.raises(rle.UserError, match=message):
        read(priced(*cells))


def test_a_label_with_a_currency_keeps_its_spelling(read):
    log = read("x,action,reward\n$,none,1\n$$,$5,1\n$,free ship,1\n")
    assert log.spec.inputs[0].labels == ("$", "$$") and log.spec.actions.choices == [
        "$5",
        "free ship",
        "none",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
def test_excels_encodings(read, encoding):
    text = (
        "\ufeff" * (encoding == "utf-16-be") + "x\taction\treward\r\nZürich\t0\t2,50 €\r\nL’Haÿ\t1\t3 €\r\n"
    )
    for log in (read(text.encode(encoding)), read(gzip.compress(text.encode(encoding)), "log.csv.gz")):
        assert log.spec.inputs[0].labels == ("L’Haÿ", "Zürich") and log.rewards.tolist() == [2.5, 3]


@pytest.mark.long
def test_the_first_accent_may_come_late_but_encodings_may_not_change(read):
    filler = f"Leeds,0,1,{'.' * 1000}\n" * (MAX_LINE_BYTES // 150)
    text = f"x,action,reward,note\n{filler}" + "Zürich,1,1,\n" * 5
    for encoding in ("utf-8", "cp1252"):
        assert read(text.encode(encoding)).spec.inputs[0].labels == ("Leeds", "Zürich")
    with pytest.raises(rle.UserError, match="not text in one encoding"):
        read((text + filler).encode() + "Zürich,1,1,\n".encode("cp1252"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.long
def test_a_workbook_gives_the_log_of_its_csv_file(read, tmp_path):
    day = datetime.datetime(2024, 3, 1)
    rows = [
        ["Orders, March"],
        [],
        ["episode", "day", "x", "member", "sky", "action", "reward"],
        [1, day + datetime.timedelta(hours=30), 1.125, True, "light\nrain", 1, "$1,200.50", None, "a note"],
        [None] * 8 + ["another"],
        [1, day, "#N/A", False, "007", 0, 2],
        [2, day, 850, None, "sun", 1, 1e-05],
    ]
    path = workbook(tmp_path / "log.xlsx", notes=[["reward", "is net"]], orders=rows)
    data = {"observation": ["x", "member", "sky"], "time": "day", "last_row": "terminated"}
    text = "episode,day,x,member,sky,action,reward\n1,2,1.125,1,light rain,1,1200.5\n1,1,,0,007,0,2\n"
    expected, log = read(text + "2,1,850,,sun,1,0.00001\n", **data), read_path(path, **data)
    assert (log.digest(), log.spec) == (expected.digest(), expected.spec)
    rows[3][-3] = 1200.5
    assert read_path(workbook(path, orders=rows), **data, decimal="comma").digest() == expected.digest()
    rows[5][-1] = "#DIV/0!"
    with pytest.raises(rle.UserError, match="log.xlsx, row 6, column reward, holds '#DIV/0!'"):
        read_path(workbook(path, orders=rows), **data)


@pytest.mark.long
def test_of_two_like_sheets_one_must_be_named(tmp_path):
    sheets = {
        month: [["x", "action", "reward"], [x, 0, 1], [x, 1, 1]] for x, month in enumerate(["Jan", "Feb"])
    }
    path = workbook(tmp_path / "log.xlsx", **sheets)
    assert order_of(read_path(path, sheet="feb")) == [1, 1]
    for sheet, message in [(None, "sheets Jan, Feb. Set data.sheet"), ("May", "no sheet May")]:
        with pytest.raises(rle.UserError, match=message):
            read_path(path, sheet=sheet)


def test_a_dataframe_gives_the_log_of_its_csv_file(read):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {
            "episode": ["b", "a", "b"],
            "day": pandas.to_datetime(["2024-03-02", "2024-03-01", "2024-03-01"], utc=True),
            "x": pandas.array([1, None, 3], "Int64"),
            "mixed": [1.5, "$2", None],
            "member": pandas.array([True, None, False], "boolean"),
            "band": pandas.cut([1, 7, np.nan], [0, 5, 9]),
            "action": pandas.Categorical(["POINT [a]", "none", "none"]),
            "reward": np.float32([1, 2, 3]),
            7: pandas.period_range("2024-01", periods=3, freq="M"),
        }
    ).set_index("episode")
    data = {
        "observation": ["x", "mixed", "member", "band"],
        "categories": "band",
        "time": "day",
        "last_row": "terminated",
    }
    text = "episode|day|x|mixed|member|band|action|reward\n"
    text += "b|2|1|1.5|1|(0, 5]|POINT [a]|1\na|1||2||(5, 9]|none|2\n"
    expected, log = read(text + "b|1|3||0||none|3\n", **data), read_path(frame, **data)
    assert (log.digest(), log.spec) == (expected.digest(), expected.spec)
    with pytest.raises(rle.UserError, match="The table in memory, row 2, column reward, is empty"):
        read_path(frame.assign(reward=[1, np.nan, 3]), **data)


def test_an_arrow_table_gives_the_log_of_its_csv_file(read):
    arrow = pytest.importorskip("pyarrow")
    action = arrow.array(["a", "b"]).dictionary_encode()
    table = arrow.table({"x": [1.5, None], "tags": [[1], [2]], "action": action, "reward": [1, 2]})
    assert read_path(table).digest() == read("x,action,reward\n1.5,a,1\n,b,2\n").digest()


def test_what_is_neither_a_path_nor_a_frame_is_refused(tmp_path):
    with pytest.raises(rle.UserError, match="data is a dict. Give a path, a pandas DataFrame"):
        rle.Experiment({"data": COLUMNS}, tmp_path, data={"x": [1]})


@pytest.mark.long
def test_a_run_on_a_dataframe_is_the_run_on_its_file(tmp_path):
    pandas = pytest.importorskip("pandas")
    log = tables.offers(tmp_path / "log.csv")
    frame = pandas.read_csv(log["data"].pop("files")[0], float_precision="round_trip")
    whole = rle.Experiment(tables.brief(log), tmp_path / "whole", data=tmp_path / "log.csv")
    whole.train()
    rle.Experiment(tables.brief(log), tmp_path / "parts", data=frame).train([AfterRound(3)])
    for data, message in [(None, "data=frame"), (frame[1:], "other steps")]:
        with pytest.raises(rle.UserError, match=message):
            rle.Experiment(None, tmp_path / "parts", data=data).train()
    assert rle.Experiment(None, tmp_path / "parts", data=frame).train()["log_rows"] == len(frame)
    assert everything(tmp_path / "parts") == everything(tmp_path / "whole")
    run = rle.Experiment(None, tmp_path / "parts")
    assert run.evaluate(data=frame) == whole.evaluate(data=tmp_path / "log.csv")
    rle.predict(run.policy(), frame, tmp_path / "out.csv")
    written = pandas.read_csv(tmp_path / "out.csv", float_precision="round_trip")
    assert written.pop("decision").tolist() == run.policy().act(frame)[0].tolist() and written.equals(frame)
