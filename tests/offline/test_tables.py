"""CSV and Parquet files: what they mean, how people save them, and what is refused."""

import gzip
import re
import sys

import duckdb
import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.applied import Inventory
from rl_estimator.envs.spaces import describe
from rl_estimator.offline.log_files import read_log
from rl_estimator.offline.log_summary import summary
from rl_estimator.specs import EnvSpec
from tests.envs.fakes import spaces

CLEAN = """store,day,stock,sky,order,profit,closed
1,2024-01-30,1.5,sun,0,10.25,false
1,2024-01-31,2,rain,8,-3,false
1,2024-02-01,1234.5,sun,4,7,true
2,2024-01-31,4,rain,4,1,false
2,2024-02-01,5,sun,8,2,false
"""
COLUMNS = {
    "observation": ["stock", "sky"],
    "action": "order",
    "reward": "profit",
    "episode": "store",
    "time": "day",
    "terminated": "closed",
}


@pytest.fixture
def read(tmp_path):
    def read(*texts, spec=None, name="log.csv", is_bounded=True, **data):
        paths = [tmp_path / f"{number or ''}{name}" for number in range(len(texts))]
        for path, text in zip(paths, texts):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_log(paths, rle.load_config({"data": {**COLUMNS, **data}}), spec, is_bounded)

    return read


def lines(text, order):
    return "".join(text.splitlines(True)[number] for number in order)


def dated(form):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", form, CLEAN)


def test_a_worked_table(read):
    log = read(CLEAN)
    assert log.observations["observation"].tolist() == [[1.5], [2], [1234.5], [4], [5]]
    assert log.observations["observation_sky"].tolist() == [1, 0, 1, 0, 1]
    assert log.spec.inputs[1].labels == ("rain", "sun") and log.spec.actions.labels == ((0, 4, 8),)
    # The second store's last row gives only its final observation.
    assert (log.lengths().tolist(), log.terminated.tolist()) == ([3, 1], [True, False])
    assert log.returns().tolist() == [14.25, 1] and log.returns(0.5).tolist() == [10.5, 1]
    rows = log.store_rows()
    assert rows["age"].tolist() == [0, 1, 2, 3, 0, 1] and rows["terminated"].tolist() == [0, 0, 0, 1, 0, 0]
    assert rows["action"].tolist() == [0, 0, 2, 1, 0, 1] and rows["reward"].tolist() == [
        0,
        10.25,
        -3,
        7,
        0,
        1,
    ]
    for name, column in rows.items():
        assert (column == np.concatenate([own.rows()[name] for own in log.each_episode()])).all()
    assert EnvSpec.from_json(log.spec.to_json()) == log.spec
    assert summary(log, rle.load_config({"data": COLUMNS}).data) == [
        "The log has 2 episodes and 4 steps, 1 to 3 in an episode.",
        "  Observation: observation is stock; sky is one of rain, sun.",
        "  Action: order is discrete, one of 0, 4, 8.",
        "  Endings: 1 terminated, and 1 cut.",
        "  Logged return: 8.625 an episode, from 3 to 14.25.",
        "  Without the last rows of cut episodes, which are not learned from, it is 7.625.",
    ]


SAVED = {
    "interleaved": lines(CLEAN, [0, 5, 3, 1, 4, 2]),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bom, crlf, title, empty rows": "\ufeffSales, 2024\r\n\r\n"
    + CLEAN.replace("true\n", "true\n\n,,,,,,\n").replace("\n", "\r\n"),
    "an empty first line, and a wide title": '\n,,,,\n"Sales, all",a,b,c,d,e,f,g,h,i,j\n\n' + CLEAN,
    "capitals": CLEAN.upper(),
    "padded": CLEAN.replace(",", " , "),
    "other flags": CLEAN.replace("false", "No").replace("true", "1"),
    "day first": dated(r"\3.\2.\1"),
    "month first": dated(r"\2/\3/\1 3:00 PM"),
    "time zones": dated(r"\1-\2-\3T10:00:00+02:00"),
    "named episodes": CLEAN.replace("\n1,", "\nAlpha,").replace("\n2,", "\nbeta,"),
    "accents in two forms": CLEAN.replace("\n1,", "\na\u0308,", 1)
    .replace("\n1,", "\n\u00e4,")
    .replace("\n2,", "\n\u00f6,"),
    "long ids": CLEAN.replace("\n1,", "\n9000000000000000001,").replace("\n2,", "\n9000000000000000002,"),
    "no last action": CLEAN.replace("sun,8,2,", "sun,,,"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_as_people_save_it_is_the_clean_one(read, how):
    assert read(SAVED[how]).digest() == read(CLEAN).digest()


def test_parquet_gzip_and_several_files(read, tmp_path):
    clean = read(CLEAN).digest()
    (tmp_path / "parts").mkdir()
    duckdb.sql(f"COPY (FROM '{tmp_path}/log.csv') TO '{tmp_path}/parts/a.parquet'")
    assert read_log([tmp_path / "parts"], rle.load_config({"data": COLUMNS})).digest() == clean
    assert read(gzip.compress(CLEAN.encode()), name="log.csv.gz").digest() == clean
    # One episode goes on in the next file; but where its times repeat, each file has its own.
    assert read(lines(CLEAN, [0, 1, 4]), lines(SAVED["tabs"], [0, 2, 3, 5])).digest() == clean
    assert read(CLEAN, CLEAN).lengths().tolist() == [3, 1, 3, 1]


def test_names_and_paths_stay_text(read, tmp_path):
    (tmp_path / "log1.csv").write_text("not,this,one\n")
    odd = "a'); DROP TABLE file0; --"
    log = read(CLEAN.replace("stock", odd), name="log[1]*'.csv", observation=[odd, "sky"])
    assert log.digest() == read(CLEAN).digest()
    with pytest.raises(rle.UserError, match="Only local files"):
        read_log(["s3://bucket/log.csv"], rle.load_config())


def test_without_episodes_each_row_is_one(read):
    log = read(CLEAN, episode=None, time=None, terminated=None)
    assert log.lengths().tolist() == [1] * 5 and log.terminated.all()
    assert log.rewards.tolist() == [10.25, -3, 7, 1, 2]
    assert read(CLEAN.replace("store", "Episode"), episode=None).digest() == read(CLEAN).digest()
    assert read(CLEAN, episode=None, time=None).digest() == read(CLEAN).digest()


def test_kinds_of_action(read):
    box = read(CLEAN, action_kind="continuous")
    assert (box.spec.actions.low, box.spec.actions.high) == ((0,), (8,))
    assert box.actions[:4, 0].tolist() == [-1, 1, 0, 0]
    mixed = read(CLEAN, observation="order", action=["stock", "sky"]).spec.actions
    assert mixed.kind == "mixed" and mixed.to_env([0, -1]) == {"stock": 1.5, "sky": "rain"}
    many = "stock,order,profit\n" + "".join(f"0,{order},0\n" for order in range(101))
    one_step = {"observation": "stock", "episode": None, "time": None, "terminated": None}
    assert read(many, action_kind="continuous", **one_step).spec.actions.high == (100,)
    assert read(lines(many, range(101)), **one_step).spec.actions.sizes == (100,)
    assert read(CLEAN, categories="stock").spec.inputs[0].labels == ("1.5", "1234.5", "2", "4", "5")


def test_a_later_table_keeps_the_runs_codes_and_may_leave_its_bounds(read):
    spec = read(CLEAN, action_kind="continuous").spec
    later = CLEAN.replace("rain", "sun").replace(",8,-3", ",12,-3")
    log = read(later, spec=spec, is_bounded=False)
    assert log.observations["observation_sky"].tolist() == [1] * 5 and log.actions[1] == 2
    with pytest.raises(rle.UserError, match="row 3, column order, holds '12'.* from 0 to 8"):
        read(later, spec=spec)
    log = read(CLEAN.replace("rain", "snow"), spec=spec)
    assert log.observations["observation_sky"].tolist() == [1, 2, 1, 2, 1]


def test_columns_fill_an_environments_parts_in_order(read):
    env = Inventory(1)
    spec = describe(env.observation_space, env.action_space, {})
    table = "a,b,c,d,e,order,profit\n1,2,3,4,6,9,0\n"
    data = {"observation": list("abcde"), "episode": None, "time": None, "terminated": None}
    log = read(table, spec=spec, **data)
    assert [x.tolist() for x in log.observations.values()] == [[[1]], [[[2], [3]]], [[4]], [6]]
    with pytest.raises(rle.UserError, match="row 2, column e, holds '7'.* from 0 to 6"):
        read(table.replace(",6,", ",7,"), spec=spec, **data)
    with pytest.raises(rle.UserError, match="names 2 columns.* 2 for observation_on_order"):
        read(table, spec=spec, **{**data, "observation": ["a", "b"]})


def test_a_column_cannot_fill_another_part_than_the_one_that_it_is_named_like(read):
    one, two = spaces.Box(0, 9, (1,)), spaces.Box(0, 9, (2,))
    spec = describe(spaces.Dict({"on_hand": one, "place": two}), spaces.Dict({"buy": one, "sell": one}), {})
    table = "On hand,place_x,place[1],other,buy,sell,profit\n1,2,3,4,0,9,0\n"
    data = {"observation": ["On hand", "place_x", "place[1]"], "action": ["buy", "sell"]}
    data.update(spec=spec, episode=None, time=None, terminated=None)
    assert [x.tolist() for x in read(table, **data).observations.values()] == [[[1]], [[2, 3]]]
    for change, message in [
        ({"observation": ["other", "place_x", "On hand"]}, "On hand into observation_place"),
        ({"observation": ["place_x", "place[1]", "other"]}, "place_x into observation_on_hand"),
        ({"observation": ["place[1]", "place_x", "other"]}, "named like observation_place"),
        ({"action": ["sell", "buy"]}, "sell into action_buy.*1 for action_buy, 1 for action_sell"),
    ]:
        with pytest.raises(rle.UserError, match=message):
            read(table, **{**data, **change})
    as_stored_runs_read_it = read(table, **{**data, "action": ["sell", "buy"], "guess": True})
    assert as_stored_runs_read_it.actions.tolist() == [[1, -1]]


REFUSED = [
    (
        "Title\n" + CLEAN.replace("true\n", "true\n\n").replace("rain,4,", "rain,,"),
        {},
        "row 7, column order, is empty",
    ),
    (CLEAN.replace(",-3,", ",n/a,"), {}, "row 3, column profit, holds 'n/a'"),
    (CLEAN.replace(",-3,", ",,"), {}, "row 3, column profit, is empty"),
    (CLEAN.replace(",2,rain", ",inf,rain"), {}, "row 3, column stock, holds 'inf'"),
    (re.sub(r",[\d.]+,(sun|rain)", r",,\1", CLEAN), {}, "stock has no number in any row"),
    (CLEAN.replace(",-3,", ",inf,"), {}, "row 3, column profit, holds 'inf'"),
    (CLEAN.replace(",8,-3", ",eight,-3"), {}, "row 3, column order, holds 'eight'"),
    (CLEAN.replace("true", "maybe"), {}, "row 4, column closed, holds 'maybe'"),
    (
        CLEAN.replace("01-30", "01-31"),
        {},
        "row 3, column day, holds '2024-01-31'.*row 2, in the same episode",
    ),
    (CLEAN.replace("2024-01-30", "soon"), {}, "row 2, column day, holds 'soon'"),
    (dated(r"\3/\2/\1").replace("30/", "02/").replace("31/", "03/"), {}, "column day.*data.time_format"),
    (re.sub(r",([\d.]+),(sun|rain)", r",\1%,\2", CLEAN), {}, r"row 2, column stock, holds '1.5%'"),
    (CLEAN.replace("1234.5", '"1,234"').replace(".25", "").replace("1.5", "1"), {}, "row 4.*data.decimal"),
    (CLEAN.replace(",2,rain", ',"2,5",rain'), {}, "row 3, column stock, holds '2,5'"),
    (CLEAN.replace(",2,rain", ",2,5,rain"), {}, "row 3 does not have the header's 7 cells"),
    (CLEAN[:-9], {}, "row 6 does not have"),
    (CLEAN.replace("rain", '"rain', 1), {}, "row 3 does not have|quote"),
    (CLEAN.encode("utf-16-le"), {}, "not text in one encoding"),
    (CLEAN, {"observation": []}, "Say which columns.*store, day, stock"),
    (CLEAN, {"observation": "stok"}, "no column stok.*Did you mean stock"),
    (CLEAN, {"observation": "profit"}, "cannot see"),
    (CLEAN, {"probability": "stock"}, "row 2, column stock.*at most 1"),
    (CLEAN.replace("sky", "stock"), {"observation": "stock"}, "2 columns called stock"),
    (lines(CLEAN, [0]), {}, "no rows"),
    (lines(CLEAN, [0, 1, 4]), {}, "Every episode is one row"),
    ("", {}, "no table"),
    (b"PAR1 and no more", {"name": "log.parquet"}, "log.parquet cannot be read"),
    (b"", {"name": "log.xls"}, "Save it as CSV"),
    (b"", {"name": "log.xlsx"}, "cannot be read as a workbook"),
]


@pytest.mark.parametrize("text, data, message", REFUSED, ids=[case[2] for case in REFUSED])
def test_a_fault_is_named_with_its_place(read, text, data, message):
    with pytest.raises(rle.UserError, match=message):
        read(text, **data)


def test_limits_are_refused(read, tmp_path, monkeypatch):
    ids = "id,order,profit\n" + "".join(f"user{number},0,0\n" for number in range(5000))
    with pytest.raises(rle.UserError, match="limit is 4,096 categories"):
        read(ids, observation="order", action="id", episode=None, time=None, terminated=None)
    with open(tmp_path / "huge.csv", "w") as file:
        file.write(CLEAN + lines(CLEAN, [1]) * 200_000)
        file.truncate(1 << 42)  # Takes no room on the disk.
    with pytest.raises(rle.UserError, match="GB of RAM"):
        read_log([tmp_path / "huge.csv"], rle.load_config({"data": COLUMNS}))
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(rle.UserError, match=r"pip install .*\[tables\]"):
        read(CLEAN)
