"""Two rules: every row and reward of a table is accounted for, and no guess that matters is silent."""

import datetime
import gzip
import re

import duckdb
import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.config.migrations import with_reading_of_logs
from rl_estimator.offline.log_files import read_again, read_log
from rl_estimator.offline.log_summary import summary

COLUMNS = {"observation": "x", "action": "action"}


def table(separator=",", rows=None, **columns):
    """The columns x, action and reward are there unless they are given. Short ones repeat."""
    rows = rows or max(map(len, columns.values()))
    columns = {"x": range(rows), "action": [0, 1], "reward": [1], **columns}
    lines = [[own[row % len(own)] for own in columns.values()] for row in range(rows)]
    return "".join(separator.join(map(str, line)) + "\n" for line in [list(columns), *lines])


def read_path(path, **data):
    return read_log([path], rle.load_config({"data": {**COLUMNS, **data}}))


@pytest.fixture
def read(tmp_path):
    def read(text, name="log.csv", **data):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_path(tmp_path / name, **data)

    return read


def parquet(path, select, options=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.connect().execute(f"COPY ({select}) TO '{path}' (FORMAT parquet {options})")
    return path


def numbered(first, end, more=""):
    return f"SELECT i AS x, i % 2 AS action, 1 AS reward {more} FROM range({first}, {end}) t(i)"


def order_of(log):
    return log.observations["observation"][:, 0].tolist()


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize(
    "stray",
    [
        {100: '"rush order'},
        {100: '"12\\" pipe"'},
        {100: '"', 101: '"'},
        {100: '"rush order', 499: '12"'},
        {100: '"rush', 101: 'order"'},
    ],
)
def test_a_stray_quote_is_refused_by_its_row(read, stray, is_last):
    after = {} if is_last else {"clerk": ["Ann"]}
    with pytest.raises(rle.UserError, match="row 102.*quote"):
        read(table(note=[stray.get(row, "ok") for row in range(1000)], **after))


@pytest.mark.parametrize(
    "note", ['12" pipe', '"12"" pipe"', '"a, b" ', '"one\ntwo"', '"Dear Sir,\r\nnuts, bolts, nails, glue"']
)
def test_quotes_that_hide_no_row_are_read(read, note):
    text = table(note=["ok", note, note, "ok"])
    assert order_of(read(text)) == [0, 1, 2, 3]
    with pytest.raises(rle.UserError, match="row 6, column x"):
        read(text + "x,0,1,ok\n")


def test_line_endings_may_be_mixed_and_no_cell_lies_beyond_the_header(read):
    assert order_of(read("x,action,reward\r\n0,0,1\n1,1,1,,\r2,0,1\r\n")) == [0, 1, 2]
    with pytest.raises(rle.UserError, match="row 3 does not have"):
        read("x,action,reward\n0,0,1\n1,1,1,,7\n")


def test_a_damaged_gzip_file_is_refused(read):
    whole = gzip.compress(table(rows=300_000, note=["long enough to pass the sample"]).encode(), 1)
    for damaged in (whole[: len(whole) * 3 // 4], whole[:-8] + bytes(4) + whole[-4:]):
        with pytest.raises(rle.UserError, match="cut short or damaged"):
            read(damaged, name="log.csv.gz")


@pytest.mark.parametrize("separator", ";\t,")
def test_a_point_that_may_set_thousands_apart_is_asked_about(read, separator):
    text = table(separator, reward=["850", "1.450"])
    with pytest.raises(rle.UserError, match="row 3, column reward, holds '1.450'.*data.decimal"):
        read(text)
    assert read(text, decimal="comma").rewards.tolist() == [850, 1450]
    assert read(text, decimal="point").rewards.tolist() == pytest.approx([850, 1.45])


@pytest.mark.parametrize(
    "separator, other, rewards, expected",
    [
        (";", "0,5", ["850", "1.450"], [850, 1450]),
        (";", "1.000.000", ["850", "1.450"], [850, 1450]),
        (";", "2.0", ["850", "1.250"], [850, 1.25]),
        (",", "2", ["850", "1.125"], [850, 1.125]),
        (",", "2", ["850.000", "1.250"], [850, 1.25]),
    ],
)
def test_other_cells_can_show_the_decimal_mark(read, separator, other, rewards, expected):
    assert read(table(separator, x=[other], reward=rewards)).rewards.tolist() == expected


def customers(last_rewards, **more):
    """Three rows each. The first two cost 1 and nothing."""
    rewards = [reward for last in last_rewards for reward in (-1, 0, last)]
    return table(episode=[row // 3 for row in range(len(rewards))], reward=rewards, **more)


@pytest.mark.parametrize("last", [[20, 40] * 50, [5, -6] * 50, [0] * 99 + [300], [-9] * 100])
def test_last_rows_that_pay_unlike_the_others_are_asked_about(read, last):
    with pytest.raises(rle.UserError, match=r"row \d+, column reward.*data.last_row=terminated"):
        read(customers(last))
    ended = read(customers(last), last_row="terminated")
    assert ended.terminated.all() and ended.returns().tolist() == [own - 1 for own in last]
    cut = read(customers(last), last_row="cut")
    assert not cut.terminated.any() and cut.returns().tolist() == [-1] * 100
    for log in (ended, cut):
        assert f"return: {np.mean(last) - 1:g} an episode" in summary(log, rle.load_config().data)[4]


def test_last_rows_that_pay_like_the_others_or_nothing_are_cut(read):
    random = np.random.default_rng(0)
    episodes = np.arange(4000) // 40
    for rewards in (
        random.normal(size=4000),
        random.exponential(size=4000) ** 2,
        np.arange(4000) % 40,
        [0.1],
    ):
        assert not read(table(episode=episodes, reward=rewards)).terminated.any()
    assert read(customers([0, "", "NULL"] * 30)).returns().tolist() == [-1] * 90
    with pytest.raises(rle.UserError, match="row 4, column reward, holds '20 EUR'"):
        read(customers(["20 EUR"] * 30))


def test_a_mark_wins_over_last_row(read):
    log = read(customers([9, 9], cut=[0, 0, 1, 0, 0, 0]), truncated="cut", last_row="terminated")
    assert log.terminated.tolist() == [False, True] and log.whole_returns().tolist() == [8, 8]


ORDERED = [
    ["12:30:00 AM", "9:00:00 AM", "12:00:00 PM", "1:00:00 PM"],
    ["9:05 a.m.", "1:00\u202fp.m."],
    ["10:00:00.125", "10:00:00.25", "10:00:00.5"],
    ["01/02/2024 10:00:00.125", "01/02/2024 10:00:00.25", "01/02/2024 10:00:00.5"],
    ["2024-03-01 09:00:00 AM", "2024-03-01 01:00:00 PM"],
    ["2024-10-27 02:30:00 CEST", "2024-10-27 02:10:00 CET"],
    ["2024-10-27 02:30:00 +0200", "2024-10-27 02:10:00 +0100", "2024-10-26T21:00:00-04:30"],
    ["2024-03-01 09:00 IST", "2024-03-01 10:00 IST"],
    ["2024-03-01 09:00:00 Europe/Berlin", "2024-03-01 08:30:00 Europe/London"],
    ["2024-03-01", "2024-03-01T00:00:00.000000001Z", "2024-03-01T00:00:00.000000002Z"],
    ["31-Dec-23", "19-Mar-2024", '"April 2, 2024 1:00 PM"'],
    ["12/31/23", "1/13/24"],
    ["2024-01-31", "9999-12-31"],
    [2**60 + 1, 2**60 + 2, 2**63 + 5],
]


@pytest.mark.parametrize("times", ORDERED, ids=lambda times: ascii(times[-1]))
def test_times_give_their_true_order(read, times):
    log = read(table(episode=[1], at=times[::-1]), time="at")
    assert order_of(log) == list(range(len(times)))[::-1]


@pytest.mark.parametrize(
    "times, time_format",
    [
        (["23-12-31", "24-01-01"], "%y-%m-%d"),
        (["31/12/23", "01/01/24"], "%d/%m/%y"),
        (["01:00", "23:00"], "%H:%M"),
        (["Fri 1 10:00:00.125", "Fri 1 10:00:00.25", "Fri 1 10:00:00.5"], "%a %d %H:%M:%S.%f"),
    ],
)
def test_times_in_doubt_ask_for_their_format(read, times, time_format):
    text = table(episode=[1], at=times[::-1])
    with pytest.raises(rle.UserError, match=r"row \d, column at.*data.time_format"):
        read(text, time="at")
    assert order_of(read(text, time="at", time_format=time_format)) == list(range(len(times)))[::-1]


@pytest.mark.parametrize(
    "odd", ["2024-03-01 11:00 XYZ", "2024-03-01 11:00", "2024-03-01 13:00 PM CET", "epoch"]
)
def test_a_time_that_is_not_wholly_understood_is_refused(read, odd):
    with pytest.raises(rle.UserError, match="row 4, column at.*data.time_format"):
        read(table(episode=[1], at=["2024-03-01 09:00 CET", "2024-03-01 10:00 CET", odd]), time="at")


def test_choices_beside_amounts_stay_choices(read):
    text = table(machine=[101, 205, 330], price=np.linspace(20, 31, 90))
    space = read(text, action=["machine", "price"]).spec.actions
    assert space.to_env([1, 1]) == {"machine": 205, "price": 31}


def test_the_kind_of_a_column_of_actions(read):
    assert read(table(rows=30, action=[9.99, 14.99, 19.99])).spec.actions.labels == ((9.99, 14.99, 19.99),)
    assert read(table(rows=500, action=np.arange(50) / 10)).spec.actions.kind == "continuous"
    items = table(rows=450, action=range(1000, 1150), price=np.linspace(1, 2, 450))
    with pytest.raises(rle.UserError, match="150 different whole numbers.*data.action_kind"):
        read(items)
    assert read(items, action_kind="discrete").spec.actions.sizes == (150,)
    both = read(items, action=["action", "price"], action_kind="continuous", categories="action")
    assert both.spec.actions.to_env([37, 1]) == {"action": "1037", "price": 2}


@pytest.mark.parametrize("column, odd", [("action", 99999), ("action", -999), ("action", 310), ("x", 99999)])
def test_a_value_far_from_all_others_is_named(read, column, odd):
    values = np.random.default_rng(0).uniform(20, 31, 2000)
    values[[700, 900]] = odd
    with pytest.raises(rle.UserError, match=f"row 702, column {column}, holds '{odd}'"):
        read(table(**{column: values}))
    assert read(table(**{column: values}), guess=True).steps == 2000


def test_long_tails_and_many_zeros_are_no_outliers(read):
    random = np.random.default_rng(0)
    for values in (random.lognormal(0, 1.5, 2000), random.uniform(50, 60, 2000) * (np.arange(2000) < 90)):
        assert read(table(x=values, action=values)).spec.actions.kind == "continuous"


@pytest.mark.parametrize(
    "form",
    ["{} kg", "{}kg", "XOF {}.50", "{} m2", "{}°C", "<{}", "{}-Mar-2024"]
    + ['"March {}, 2024"', "2024-03-{}T10:00:00Z", "{}:30 PM"],
)
def test_quantities_are_never_categories_by_accident(read, form):
    text = table(x=[form.format(value) for value in (10, 11, 12)])
    with pytest.raises(rle.UserError, match="row 2, column x.*data.categories"):
        read(text)
    assert len(read(text, categories="x").spec.inputs[0].labels) == 3


@pytest.mark.parametrize("marker, rows", [("NULL", 5), ("#N/A", 5), ("None", 100), ("", 100)])
def test_numbers_that_are_mostly_missing_are_no_categories(read, marker, rows):
    values = [row + 0.5 if row % 5 < 2 else np.nan for row in range(rows)]
    np.testing.assert_equal(order_of(read(table(x=values).replace("nan", marker))), values)
    with pytest.raises(rle.UserError, match="row 4, column x, holds 'not weighed'"):
        read(table(x=[*values[:2], "not weighed", *range(20)]))


@pytest.mark.parametrize(
    "labels", [["3G", "4G"], ["store 12", "store 13"], ["EU", "NA"], ["5", "high", "low"], ["Mar", "May"]]
)
def test_names_are_categories(read, labels):
    assert read(table(x=labels)).spec.inputs[0].labels == tuple(labels)


@pytest.mark.parametrize(
    "labels", [["sun", "sun."], ["sun", "\uff53\uff55\uff4e"], ["u1a", "u1A"]], ids=ascii
)
def test_categories_that_may_be_one_or_two_are_asked_about(read, labels):
    with pytest.raises(rle.UserError, match=r"row \d, column x.*(Spell them|Rename one)"):
        read(table(x=labels))


@pytest.mark.parametrize(
    "labels",
    ["mW MW", "MW mW mw", "Mb MB", "m M", "Mbps MBps", "Mb/s MB/s", "load_mW LOAD_MW", "aBxYzq AbXyzq"],
)
def test_letter_case_that_may_carry_meaning_is_asked_about(read, labels):
    text = table(x=[*labels.split(), "other"], rows=6)
    for role in ({}, {"observation": "action", "action": "x"}):
        with pytest.raises(rle.UserError, match="row 2, column x.*Only letter case"):
            read(text, **role)
    assert len(read(text, guess=True).spec.inputs[0].labels) == 2


@pytest.mark.parametrize(
    "labels", ["Leeds,leeds,LEEDS", "McDonald,MCDONALD", "Isle of Man,isle of man", "no,No", "A1,a1"]
)
def test_one_word_in_several_cases_is_one_category(read, labels):
    assert len(read(table(x=[*labels.split(","), *["other"] * 4])).spec.inputs[0].labels) == 2


def test_a_later_table_or_call_cannot_pass_megawatts_for_milliwatts(read, tmp_path):
    spec = read(table(x=["mW", "Leeds"])).spec
    (tmp_path / "later.csv").write_text(table(x=["MW", "LEEDS"]))
    with pytest.raises(rle.UserError, match="row 2, column x.*Only letter case"):
        read_log([tmp_path / "later.csv"], rle.load_config({"data": COLUMNS}), spec)
    assert spec.inputs[0].convert(["LEEDS", "mW", "MW"], batched=True).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "ids", [("u1A", "u1a"), ("007", "7"), ("1000", "1e3"), ("1.1", "1.10"), ("EU", "NA")]
)
def test_ids_that_differ_are_different_episodes(read, ids):
    assert read(table(rows=4, episode=ids)).lengths().tolist() == [1, 1]


@pytest.mark.parametrize("missing", ["NaN", "NULL", "NA"])
def test_a_missing_id_is_no_episode(read, missing):
    with pytest.raises(rle.UserError, match="row 4, column episode"):
        read(table(episode=[1, 1, missing, missing]))


@pytest.mark.parametrize(
    "columns, data, remedy",
    [
        ({"episode_id": [1, 1, 2, 2], "at": [1, 2]}, {"time": "at"}, "episode_id.*data.episode"),
        ({"customer": [1, 1, 2, 2], "at": [1, 2]}, {"time": "at"}, "data.episode to one of customer"),
        ({"Episode ID": [1, 1, 2, 2]}, {}, "data.episode"),
        ({"done": [0, 1, 0, 1]}, {}, "row 2, column done.*data.terminated"),
        ({"episode": [1, 1, 2, 2], "done": [0, 1]}, {}, "row 3, column done.*data.terminated"),
        ({"end": [0, 0, 0, 1], "timeout": [0, 1, 0, 0]}, {"terminated": "end"}, "row 3.*data.truncated"),
        ({"episode": [1, 1], "date": ["2024-03-02", "2024-03-01"]}, {}, "row 3, column date.*data.time"),
    ],
)
def test_a_column_that_would_change_the_episodes_is_not_overlooked(read, columns, data, remedy):
    with pytest.raises(rle.UserError, match=remedy):
        read(table(**columns), **data)


def test_columns_that_change_nothing_may_be_left_out(read):
    assert read(table(customer=[1, 1, 2], done=[1], terminal=["A", "B"])).episodes == 3
    assert read(table(episode=[1] * 4, day=[6, 0], truncated=[0, 0, 0, 1])).steps == 3


def test_every_file_of_a_parquet_folder_is_read(tmp_path):
    names = ["a.parquet", "c.PARQUET", "d.pq", "year=2025/000000_0", "year=2025/b.parquet"]
    for index, name in enumerate([*names, "_temporary/unfinished.parquet"]):
        parquet(tmp_path / name, numbered(10 * index, 10 * index + 10))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "year=2025" / "loop").symlink_to(tmp_path)
    assert order_of(read_path(tmp_path)) == list(range(50))
    assert set(order_of(read_path(tmp_path / "year=2025", observation="year"))) == {2025}
    (tmp_path / "more.csv").write_text(table(rows=2))
    with pytest.raises(rle.UserError, match="more.csv is none"):
        read_path(tmp_path)


def test_an_episode_goes_on_in_the_next_part_of_a_table(tmp_path):
    for part in range(2):
        parquet(tmp_path / f"split/{part}.parquet", numbered(6 * part, 6 * part + 6, ", i // 4 AS episode"))
        parquet(tmp_path / f"apart/{part}.parquet", numbered(0, 6, ", i // 3 AS episode"))
    assert read_path(tmp_path / "split").lengths().tolist() == [3, 3, 3]
    assert read_path(tmp_path / "apart").lengths().tolist() == [2, 2, 2, 2]
    with pytest.raises(rle.UserError, match="in several files.*data.time"):
        read_path(tmp_path / "apart", last_row="terminated")


def test_parquets_own_types(tmp_path, read):
    path = tmp_path / "log.parquet"
    parquet(path, numbered(0, 4, ", CASE WHEN i < 2 THEN 1 ELSE 'NaN'::DOUBLE END AS episode"))
    with pytest.raises(rle.UserError, match="row 3, column episode, is empty"):
        read_path(path)
    parquet(path, numbered(0, 3, f", 1 + i / 2 AS size, 0 AS episode, {2**60} - i AS moment"))
    assert order_of(read_path(path, time="moment")) == [2, 1, 0]
    assert read_path(path, observation="size", categories="size").spec.inputs[0].labels == ("1", "1.5", "2")
    (field,) = read(table(x=[1.0, 2.0]), categories="x").spec.inputs
    assert [field.convert(value) for value in (2, 2.0, "2", "2.0")] == [1] * 4


@pytest.mark.long
def test_one_large_row_group_is_read(tmp_path):
    more = "".join(f", random() AS x{index}" for index in range(8))
    path = parquet(tmp_path / "log.parquet", numbered(0, 6_000_000, more), ", ROW_GROUP_SIZE 6000000")
    assert read_path(path, observation=[f"x{index}" for index in range(8)]).file_rows == 6_000_000


@pytest.mark.long
def test_a_thousand_files_and_millions_of_different_times_are_read(tmp_path):
    first = parquet(tmp_path / "parts/0.parquet", numbered(0, 2))
    for part in range(1, 1000):
        first.with_name(f"{part}.parquet").write_bytes(first.read_bytes())
    assert read_path(first.parent).file_rows == 2000
    more = ", 0 AS episode, TIMESTAMP '2024-01-01' - to_seconds(i) AS moment"
    log = read_path(parquet(tmp_path / "log.parquet", numbered(0, 2_000_000, more)), time="moment")
    assert order_of(log) == list(range(2_000_000))[::-1]


def as_release_0_2_0_stored(path, text, **data):
    path.write_text(text)
    saved = rle.load_config({"data": {"files": [str(path)], **COLUMNS, **data}}).choices()
    return rle.load_config(with_reading_of_logs(saved))


@pytest.mark.parametrize(
    "text, data, twin",
    [
        (customers([20] * 9), {}, customers([0] * 9)),
        (table(";", reward=["850", "1.450"]), {}, table(reward=[850, 1.45])),
        (table(episode_id=[1, 1], at=[1, 2]), {"time": "at"}, table(rows=2)),
        (
            table(episode=[1], at=["01-01-24", "31-12-23"]),
            {"time": "at"},
            table(episode=[1], x=[1, 0], action=[1, 0]),
        ),
    ],
    ids=["last rows", "decimal", "ids", "years"],
)
def test_an_older_run_reads_its_table_as_it_did(read, tmp_path, text, data, twin):
    then, config = read(twin), as_release_0_2_0_stored(tmp_path / "old.csv", text, **data)
    assert read_again(config, then.spec, False, None, then.digest()).file_rows == then.file_rows


@pytest.mark.parametrize("text", [table(rows=4, episode=["a", "A"]), table(note=["ok", '"rush', "ok"])])
def test_an_older_run_that_misread_its_table_says_so(read, tmp_path, text):
    then, config = read(table(episode=["a"] * 4)), as_release_0_2_0_stored(tmp_path / "old.csv", text)
    with pytest.raises(rle.UserError, match="misread.*train.warm_start_from"):
        read_again(config, then.spec, False, None, then.digest())


TIME_FORMS = [
    lambda at: at.isoformat(),
    lambda at: at.strftime("%Y-%m-%d %I:%M:%S.%f %p"),
    lambda at: at.strftime("%d/%m/%Y %H:%M:%S.%f").rstrip("0").rstrip("."),
    lambda at: at.strftime("%m/%d/%y %I:%M:%S.%f %p"),
    lambda at: at.strftime("%y-%m-%d %H:%M:%S.%f"),
    lambda at: at.strftime("%d-%b-%Y %H:%M:%S.%f"),
    lambda at: f"{at + datetime.timedelta(hours=1 + at.hour % 2)} {['CET', 'CEST'][at.hour % 2]}",
    lambda at: f"{at - datetime.timedelta(hours=at.hour % 3)} -0{at.hour % 3}00",
    lambda at: 2**60 + (at - datetime.datetime(2023, 1, 1)) // datetime.timedelta(microseconds=125_000),
]
NUMBER_FORMS = [
    str,
    "{:,}".format,
    lambda value: str(value).replace(".", ","),
    lambda value: f"{value:,}".translate(str.maketrans(",.", ".,")),
    lambda value: f" {value:,} ".replace(",", "'"),
]
ID_FORMS = [str, "{:03}".format, lambda id: f"u{id // 2}{'Aa'[id % 2]}", lambda id: 2**62 + id]
FAULTS = [("note", '"rush'), ("note", '"'), ("note", '"12\\" pipe"'), ("action", ""), ("reward", "42 kg")]


def random_rows(random):
    rows, unit = [], [1, 0.25][random.integers(2)]
    for episode in range(random.integers(2, 7)):
        at = datetime.datetime(2023, 12, 30)
        for _ in range(random.integers(2, 7)):
            at += datetime.timedelta(seconds=random.choice([0.125, 0.25, 18_000, 86_400, 900_000]))
            x, reward = (unit * value for value in random.integers(-3000, 3000, 2).tolist())
            action = ["hat", "coat"][len(rows) % 2]
            rows.append({"note": "ok", "id": episode, "at": at, "x": x, "action": action, "reward": reward})
    return rows


def as_people_save_it(rows, random):
    """The file's text, and whether a cell of it was spoilt."""

    def any_of(options):
        return options[random.integers(len(options))]

    separator, ending, number = any_of(",;\t|"), any_of(["\n", "\r\n"]), any_of(NUMBER_FORMS)
    forms = {"id": any_of(ID_FORMS), "at": any_of(TIME_FORMS), "x": number, "reward": number}
    notes = ["ok", '12" pipe', '"a, b; c"', '"one\ntwo"', ""]
    written = []
    for index in random.permutation(len(rows)):
        cells = {name: str(forms.get(name, str)(value)) for name, value in rows[index].items()}
        cells = {name: f'"{cell}"' if separator in cell else cell for name, cell in cells.items()}
        written.append({**cells, "note": any_of(notes)})
    name, fault = any_of(FAULTS)
    spoilt = random.integers(len(rows), size=any_of([0, 0, 0, 1, 2]))
    for index in spoilt:
        written[index][name] = fault
    names = random.permutation(list(rows[0])).tolist()
    lines = [separator.join(names), *(separator.join(row[name] for name in names) for row in written)]
    lines.insert(random.integers(1, len(lines)), any_of(["", separator * 5]))
    text = any_of(["", "\ufeff", f"Sales{ending}{ending}"]) + ending.join(lines) + any_of(["", ending])
    return text, len(spoilt) > 0


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 300), marks=pytest.mark.long)])
def test_a_random_table_is_its_clean_twin_or_is_refused_by_row(read, seeds):
    data, accepted = {"episode": "id", "time": "at", "last_row": "terminated"}, 0
    for seed in seeds:
        random = np.random.default_rng(seed)
        rows = random_rows(random)
        text, is_spoilt = as_people_save_it(rows, random)
        try:
            log = read(text, **data)
        except rle.UserError as error:
            assert re.search(r"log.csv, row \d+", str(error)), seed
            assert is_spoilt or re.search(r"data\.(decimal|time_format)", str(error)), seed
            continue
        clean = read(table(**{name: [row[name] for row in rows] for name in rows[0]}), **data)
        assert log.digest() == clean.digest() and log.file_rows == len(rows), seed
        assert log.rewards.tolist() == [row["reward"] for row in rows], seed
        accepted += 1
    assert accepted > len(seeds) / 3
