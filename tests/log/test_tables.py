import gzip
import json
import pickle
from datetime import datetime, timedelta
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iswerm import Log, LogError, read_log
from iswerm.log.layout import Plan
from iswerm.log.options import Options
from iswerm.log.rows import read_rows
from iswerm.log.values import to_numbers

CLEAN = """time,city,age,action,reward,propensity
2024-01-13 09:00:00,Paris,31.5,1,1,0.5
2024-01-02 10:00:00,Zürich,,2,0,0.25
2024-02-01 11:00:00,Paris,1200.25,10,1,0.125
2024-03-20 12:00:00,NA,-4,1,0,0.5
"""
HEADER, *LINES = CLEAN.splitlines()


def edited(column, change, text=CLEAN):
    header, *rows = (line.split(",") for line in text.splitlines())
    for row in rows:
        row[header.index(column)] = change(row[header.index(column)])
    return "\n".join(map(",".join, [header, *rows]))


def dates(spelling):
    return edited("time", lambda cell: datetime.fromisoformat(cell).strftime(spelling))


SPELLINGS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "title": "Report, spring\n\n# exported today\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n".join([HEADER, "", LINES[0], "  ", *LINES[1:], ",,,,,", ""]),
    "header": CLEAN.replace("action,reward", " Action ,REWARD"),
    "spaces": CLEAN.replace(",", ", ").replace("Paris", '"Paris"'),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": HEADER + "\n" + ",\n".join(LINES),
    "yes and no": edited("reward", {"1": "Yes", "0": "no"}.get),
    "true and false": edited("reward", {"1": "TRUE", "0": "false"}.get),
    "percentages": edited("propensity", lambda cell: f"{float(cell) * 100} %"),
    "1 beside 1.0": CLEAN.replace("-4,1,", "-4,1.0,"),
    "not available": edited("age", lambda cell: cell or "n/a"),
    "accountants": CLEAN.replace("-4", "(4)").replace("1200.25", '"$1,200.25"'),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "day first": dates("%d/%m/%Y %H:%M"),
    "month first": dates("%m/%d/%Y %I:%M:%S %p"),
    "month names": dates("%d %b %Y %H:%M"),
    "zones": CLEAN.replace(" 09:00:00", "T10:00:00+01:00").replace(" 11:00:00", "T11:00:00.000Z"),
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


def assert_clean(log):
    assert (log.actions, log.features) == ((1, 2, 10), ("city", "age"))
    assert log.schema.features[0].levels == ("NA", "Paris", "Zürich")
    np.testing.assert_equal(log.X, [[2, np.nan], [1, 31.5], [1, 1200.25], [0, -4]])
    assert (log.action.tolist(), log.reward.tolist()) == ([1, 0, 2, 0], [0, 1, 1, 0])
    assert log.propensity.tolist() == [0.25, 0.5, 0.125, 0.5]
    assert log.time[1] == 1705136400 * 10**6
    assert log.reading.columns["order"] == "time"
    assert log.is_binary


@pytest.mark.parametrize("name", SPELLINGS)
def test_tables_as_people_save_them(write, name):
    path = write(SPELLINGS[name])
    assert_clean(log := read_log(path))
    np.testing.assert_equal(read_rows(path, log.schema, log.actions).X[log.input_row], log.X)


def test_every_format_and_frame(write, tmp_path):
    table = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    table.write_parquet(tmp_path / "a [1].parquet")
    table.write_ipc(tmp_path / "a.arrow")
    table.write_ndjson(tmp_path / "a.jsonl")
    table.write_json(tmp_path / "a.json")
    table.write_excel(tmp_path / "a.XLSX", position="B3")
    write(gzip.compress(CLEAN.encode()), "a.csv.gz")
    for path in tmp_path.iterdir():
        assert_clean(log := read_log(path))
        np.testing.assert_equal(read_rows(path, log.schema, log.actions).X[log.input_row], log.X)
    zoned = table.to_pandas().astype({"city": "category", "action": "category", "age": "Float64"})
    zoned["time"] = zoned["time"].dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    for frame in (table, table.lazy(), table.to_arrow(), table.to_dict(as_series=False), zoned):
        assert_clean(Log.from_frame(frame))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no rows"),
        (CLEAN, {"action": "acton"}, "no column 'acton'.*Did you mean 'action'"),
        (CLEAN.replace("propensity", "p"), {}, "no propensities"),
        (CLEAN.replace("0.125", "0"), {}, r"row 3 \(column 'propensity'\) is 0"),
        (CLEAN.replace("0.125", "12.5"), {}, "needs its % sign"),
        (CLEAN.replace(",2,0,", ",2,,"), {}, "reward on row 2.*missing"),
        (CLEAN.replace(",2,0,", ",NA,0,"), {}, "action on row 2.*missing"),
        (CLEAN.replace("2024-02-01", "2024-02-31"), {}, "time on row 3"),
        (CLEAN.replace("Zürich", "Zürich, CH"), {}, "Line 3 .* 7 fields"),
        (CLEAN.replace("Zürich", '"Zürich'), {}, "quote on line 3"),
        (CLEAN.encode("latin-1"), {}, "Line 3 .* not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "Cannot read"),
        (b"PAR1 and no more", {}, "not a sound Parquet"),
        (b"PK\x03\x04 and no more", {}, "not a sound workbook"),
        (CLEAN.replace("age", "city"), {}, "2 columns called 'city'"),
        (CLEAN.replace("age", "cost"), {}, "Say which"),
        (CLEAN, {"features": ["reward"]}, "not known before"),
        (CLEAN, {"format": "parket"}, "Did you mean 'parquet'"),
        ('action;reward\na;"1,234"', {"propensity": 1}, "decimals or thousands"),
        (
            "date,action,reward\n03/04/2024,a,1\n01/05/2024,a,1\n02/01/2024,a,1",
            {"propensity": 1},
            "day",
        ),
        ('{"action": 1}\n{"action": }', {}, "Line 2 .* not JSON"),
        ('{"a":' * 100_000, {}, "nests deeper"),
        (gzip.compress(b"a" * (17 << 20), 1), {}, "Line 1 .* longer than"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_files_are_named(write, text, options, message):
    with pytest.raises(LogError, match=message):
        read_log(write(text), **options)


@pytest.mark.parametrize(
    ("cells", "actions"),
    [
        (["007", "7"], ("007", "7")),
        (["1.1", "1.10"], ("1.1", "1.10")),
        (["10%", "None"], ("10%", "None")),
        (["1", "1.0", "b", " b"], ("1", "b")),
        (["true", "FALSE"], (False, True)),
        (["0.5", "2"], (0.5, 2)),
    ],
)
def test_action_labels_are_the_users_own(write, cells, actions):
    log = read_log(write("action,reward\n" + "".join(f"{c},1\n" for c in cells)), propensity="0.5")
    assert log.actions == actions
    assert set(log.action) == {0, 1}


def test_identifiers_and_times_are_left_out_and_said():
    rows, rng = 100, np.random.default_rng(0)
    frame = {
        "Unnamed: 0": np.arange(rows),
        "userId": rng.integers(10**6, size=rows),
        "token": [f"t{i}" for i in range(rows)],
        "store_id": rng.integers(3, size=rows),
        "dwell_time": rng.random(rows),
        "birth_date": [
            datetime(1990, 1, 1) + timedelta(days=int(d)) for d in rng.permutation(rows)
        ],
        "round": np.arange(rows)[::-1],
        "challenger": ["a", "b"] * 50,
        "region": ["n", "s", "s", "n"] * 25,
        "action": rng.choice(["a", "b"], rows),
        "reward": rng.random(rows),
    }
    log = Log.from_frame(frame, propensity=0.5, keep=["challenger"], groups=["region"])
    assert log.features == ("store_id", "dwell_time", "region")
    assert list(log.reading.left_out) == [
        "Unnamed: 0",
        "userId",
        "token",
        "birth_date",
        "challenger",
    ]
    assert log.kept["challenger"][0] == "b"
    assert log.reading.columns["order"] == "round"


def test_a_stray_word_among_measurements_is_named(write):
    lines = [f"{i / 7:.3f},{i % 5},a,1" for i in range(40)]
    path = write("\n".join(["x,n,action,reward", *lines, "about 3,some,a,0"]))
    with pytest.raises(LogError, match="'x' is a number, but row 41 holds 'about 3'"):
        read_log(path, propensity=1)
    assert "'some'" in read_log(path, propensity=1, ignore="x").notes[0].message


def test_other_columns_or_an_option_settle_the_decimal_mark(write):
    for p, mark, reward in (("0.5", None, 1234), ("0,5", None, 1.234), ("1", ",", 1.234)):
        path = write(f"action;reward;propensity\na;1,234;{p}")
        assert read_log(path, decimal=mark).reward[0] == reward
    assert read_log(write("action;reward;propensity\na;1.234;0,5")).reward[0] == 1234


def test_typing_slips_are_refused_in_actions_and_forgiven_in_new_rows():
    frame = {"action": ["Tea", "tea"], "reward": [1, 0], "city": ["Paris", "Rome"]}
    with pytest.raises(LogError, match="'Tea' and 'tea'"):
        Log.from_frame(frame, propensity=0.5)
    log = Log.from_frame(frame, propensity=0.5, actions=["Tea", "tea"])
    assert log.notes[0].code == "similar_labels"
    np.testing.assert_equal(log.schema.encode({"City": ["ROME", "Oslo"]}), [[1], [np.nan]])


def test_a_percent_sign_repeats_the_unit_of_a_feature_named_so(write):
    log = read_log(write("fill_pct,share,p_pct,action,reward\n40%,40%,40%,a,1"), propensity="p_pct")
    assert (log.X.tolist(), log.propensity.tolist()) == ([[40, 0.4]], [0.4])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"on": ["a,b", "b, c,a"], "p": [0.4, 0.5]}, {"available": "on", "propensity": "p"}),
        (
            {"on": [["a", "b"], ["a", "b", "c"]], "p": [0.4, 0.5]},
            {"available": "on", "propensity": "p"},
        ),
        (
            {"has_c": ["no", "yes"], "has_a": [1, 1], "has_b": [True, True]}
            | {"q": ["[0.4, 0.6, 0]", "[0.2, 0.5, 0.3]"]},
            {
                "available": ["has_c", "has_a", "has_b"],
                "probabilities": "q",
                "actions": list("abc"),
            },
        ),
        (
            {
                "on": ['["a", "b"]', '["a", "b", "c"]'],
                "x": [0.6, 0.5],
                "y": [0.4, 0.2],
                "z": [0, 0.3],
            },
            {"available": "on", "probabilities": {"b": "x", "a": "y", "c": "z"}},
        ),
    ],
)
def test_offers_and_probabilities_from_columns(columns, options):
    log = Log.from_frame({"action": ["a", "b"], "reward": [1, 0], **columns}, **options)
    assert log.offered().tolist() == [[True, True, False], [True, True, True]]
    assert (log.propensity.tolist(), log.features) == ([0.4, 0.5], ())


def test_nested_json_becomes_columns(write):
    rows = [{"action": a, "reward": 1, "user": {"age": a}, "v": [a, 2.5]} for a in (0, 1)]
    log = read_log(write("\n".join(map(json.dumps, rows)), "log.jsonl"), propensity=0.5)
    assert (log.features, log.X[1].tolist()) == (("user.age", "v.0", "v.1"), [1, 1, 2.5])


def test_a_frame_that_changes_later_leaves_the_log_alone():
    numbers = np.array([0.25, 0.5])
    columns = {"x": numbers, "reward": numbers, "t": numbers, "action": [0, 1]}
    frames = pd.DataFrame(columns, copy=False), pl.DataFrame(columns)
    logs = [Log.from_frame(frame, propensity=0.5, order="t") for frame in frames]
    numbers[:] = 9
    assert [(log.X.sum(), log.reward.sum(), log.time.sum()) for log in logs] == [(0.75,) * 3] * 2


def test_rows_to_predict_on_match_training_and_stay_as_written(write):
    log = read_log(write("zip,size,x,action,reward\n007,1,1,a,1\n7,XL,2,b,0"), propensity=0.5)
    path = write("X ,Size,zip,on\n1.50,1.0,007,a|z\n\n,,,b\n2,S,7,a|b\n", "rows.csv")
    rows = read_rows(path, log.schema, log.actions, available="on")
    np.testing.assert_equal(rows.X, [[0, 0, 1.5], [np.nan] * 3, [1, np.nan, 2]])
    assert rows.table.row(0) == ("1.50", "1.0", "007", "a|z")
    assert rows.offered.tolist() == [[True, False], [False, True], [True, True]]
    with pytest.raises(LogError, match="lack the feature column 'size'"):
        read_rows(write("zip,x\n1,2"), log.schema, log.actions)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_chunks_give_the_rows_of_the_whole_table(size):
    rng, rows = np.random.default_rng(0), 60
    table = pl.DataFrame({
        "action": np.where(np.arange(rows) < 50, rng.choice(["b", "c"], rows), "a"),
        "reward": np.where(np.arange(rows) % 9, rng.integers(2, size=rows), np.nan),
        "city": [None if i < 10 else f"c{i // 12}" for i in range(rows)],
        "user": [f"u{i % 9}" for i in range(rows)],
        "x": rng.normal(size=rows),
    })  # fmt: skip
    options = {"propensity": 0.3, "on_invalid": "drop", "cluster": "user"}
    whole, starts = Log.from_frame(table, **options), range(0, rows, size)
    plan = Plan.of(table, Options.of(**options))
    survey = reduce(add, (plan.survey(table[plan.survey_columns][s : s + size]) for s in starts))
    layout = pickle.loads(pickle.dumps(plan.layout(survey)))
    blocks, repairs = zip(*(layout.convert(table[s : s + size], s) for s in starts), strict=True)
    joined = reduce(add, repairs).record(Log.concatenate(blocks))
    for name in ("actions", "schema", "bounds", "reading", "notes"):
        assert getattr(joined, name) == getattr(whole, name)
    for name in ("X", "action", "reward", "cluster", "input_row"):
        np.testing.assert_equal(getattr(joined, name), getattr(whole, name))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_grouped_numbers_in_any_locale(cents, marks):
    cells = [f"{c / 100:,.2f}".translate(str.maketrans(",.", marks)) for c in cents]
    assert to_numbers(pl.Series(cells)).tolist() == [c / 100 for c in cents]
