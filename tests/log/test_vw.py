import gzip
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from iswerm import LogError, read_log
from iswerm.log.choices import Uniform
from iswerm.log.rows import read_rows
from iswerm.log.vw import records

quick = settings(
    derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

BLOCKS = """shared |user age:31
|item tea
0:-1:0.25 |item coffee

|item coffee
|item water


shared |user age:40 mobile
0:0:0.5 |item water
|item tea
|item coffee"""


def event(context=None, **changes):
    multi = [{"_tag": "tea", "i": {"hot": True}}, {"_tag": "cola", "i": {"hot": False}}]
    label = {"_label_cost": -1, "_label_probability": 0.8, "_labelIndex": 1}
    fields = label | {"a": [2, 1], "c": (context or {}) | {"_multi": multi}, "p": [0.8, 0.2]}
    return json.dumps(fields | changes) + "\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "log").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / "log"

    return write


def features(log, row=0):
    values = log.X[[row]].toarray()[0] if log.features else []
    return {name: value for name, value in zip(log.features, values, strict=True) if value}


def test_costs_and_one_based_actions(write):
    log = read_log(write("1:3:0.5 | x\n1:5:0.5 | x\n\n2:1:0.5 | x\r\n2:2:0.5 | x"), actions=3)
    assert (log.actions, log.action.tolist(), log.is_cost) == ((1, 2, 3), [0, 0, 1, 1], True)
    assert log.reward.tolist() == [-3, -5, -1, -2]
    assert log.schema.sparse


def test_feature_tokens(write):
    line = "\ufeffskipped\t1:0:1 id7| a a 7 #\tb:-2.5e1 c=d e:f :4 :5 n:nan z:0 |ns:2 a b:3 e:f :1"
    assert features(read_log(write(line))) == {
        "a": 2, "7": 1, "#": 1, "b": -25, "c=d": 1, "e:f": 1, ":0": 4, ":1": 5,
        "ns^a": 2, "ns^b": 6, "ns^e:f": 1, "ns^:0": 2,
    }  # fmt: skip


def test_unlabelled_events_are_counted(write):
    log = read_log(write("1:2:0.5 'tag | a\n1:2:0.5| a\n1:2:0 | a\n2:1 | a\n2 3 | a\n| a\n  \n"))
    assert (len(log), log.reading.dropped) == (1, {"unlabelled": 5})
    assert "5 unlabelled" in log.notes[-1].message


def test_several_tokens_list_what_was_available(write):
    log = read_log(write("1 3:0.5:0.2 4:1:0.3 | x\n2:1:0.25 | x"))
    assert log.offered().tolist() == [[True, False, True, True], [True] * 4]
    assert (log.action.tolist(), log.propensity.tolist()) == ([2, 1], [0.2, 0.25])


def test_eval_tokens_become_a_column(write):
    log = read_log(write("2 1:1:0.5 | x\n2 2:0:0.5 | x"))
    assert (log.kept["eval"].tolist(), log.available) == ([2, 2], None)
    path = write("2 1:1:0.5 | x")
    assert read_log(path, format="vw-eval").kept["eval"].tolist() == [2]
    assert read_log(path, format="vw", actions=3).offered().tolist() == [[True, True, False]]


@pytest.mark.parametrize("chunk", [1, 30, 1 << 20])
def test_blocks_name_actions_by_their_features(write, monkeypatch, chunk):
    monkeypatch.setattr(records, "CHUNK_BYTES", chunk)
    log = read_log(write(gzip.compress(BLOCKS.encode())))
    assert log.actions == ("item^coffee", "item^tea", "item^water")
    assert (log.action.tolist(), log.reward.tolist()) == ([0, 2], [1, 0])
    assert Uniform(log).of_logged() == pytest.approx([1 / 2, 1 / 3])
    assert features(log, 1) == {"user^age": 40, "user^mobile": 1}
    assert log.action_features.toarray().sum(axis=1).tolist() == [1, 1, 1]
    assert log.reading.dropped == {"unlabelled": 1}


def test_an_event_id_on_the_chosen_line_does_not_name_the_action(write):
    log = read_log(write("0:1:0.5 e1| a\n| b\n\n| a\n0:0:0.5 e2| b\n"))
    assert (log.actions, log.action.tolist()) == (("a", "b"), [0, 1])


def test_actions_that_never_recur_are_named_by_place(write):
    rng = np.random.default_rng(0)
    blocks = ([f"|item price:{price}" for price in pair] for pair in rng.random((600, 2)))
    labelled = (
        [f"0:{rng.random()}:0.5 " * (k == n % 2) + b[k] for k in (0, 1)]
        for n, b in enumerate(blocks)
    )
    log = read_log(path := write("\n\n".join(map("\n".join, labelled))))
    assert (log.actions, log.features) == ((0, 1), ("0^item^price", "1^item^price"))
    assert log.X.toarray() == pytest.approx(np.random.default_rng(0).random((600, 2)))
    assert (read_rows(path, log.schema, log.actions).X != log.X).nnz == 0


def test_json_events(write):
    context = {"n": 2, "on": True, "off": False, "none": None, "_id": {"x": 1}, "_text": "hi  you"}
    context |= {"outer": {"inner": {"s": "é b:c"}, "k": 1}, "list": [5, {"j": 7}]}
    text = "# a comment\n" + event(context, pdrop=0.75).replace('"n": 2', '"n": 2, "n": 3')
    text += event(_skipLearn=True) + event(a=[]) + event(_label_probability=0) + "\n"
    text += event(_labelIndex=0, _label_Action=2).replace("_cost", "_Cost")
    log = read_log(write(text))
    assert features(log) == {
        "n": 5, "on": 1, "hi": 1, "you": 1, "inner^s=é_b_c": 1, "outer^k": 1,
        "list^:0": 5, "list^j": 7,
    }  # fmt: skip
    assert (log.actions, log.action.tolist()) == (("cola", "tea"), [0, 1])
    assert (log.row_weight.tolist(), log.floor.tolist()) == ([4, 1], [0.2, 0.2])
    assert (log.reward.tolist(), log.bounds) == ([1, 1], (0, 1))
    assert sum(log.reading.dropped.values()) == 4


def test_json_events_are_ordered_by_their_timestamps(write):
    stamps = "2024-01-02T00:00:00.1830000Z", "2024-01-01T00:00:00Z"
    assert read_log(write("".join(event(Timestamp=s) for s in stamps))).input_row.tolist() == [1, 0]


def test_features_are_chosen_by_namespace_or_name(write):
    path = write("1:0:1 |user city=a age:3 |page city=b top")
    assert read_log(path, ignore=["city"]).features == ("user^age", "page^top")
    assert read_log(path, features=["page"]).features == ("page^city=b", "page^top")


def test_rows_to_predict_on(write):
    log = read_log(write(BLOCKS))
    rows = read_rows(
        write("shared |user new mobile\n|item milk\n|item tea\n\n|item water"),
        log.schema,
        log.actions,
    )
    assert rows.X.toarray().tolist() == [[0, 1], [0, 0]]
    assert rows.offered.tolist() == [[False, True, False], [False, False, True]]
    log = read_log(write("1:0:0.5 | a\n2:0:0.5 | b"))
    rows = read_rows(write("| b c\n2 | a"), log.schema, log.actions)
    assert (rows.X.toarray().tolist(), rows.table["line"].to_list()) == ([[0, 1], [1, 0]], [1, 2])


GOOD = "1:0:0.5 | a\n2:0:0.5 | a\n"
BLOCK = "shared | s\n0:1:0.5 | a\n| b\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "1:0:0.5:1 | a", "Line 3 .* more parts"),
        (GOOD + "1:nan:0.5 | a", "Line 3 .* not a number"),
        (GOOD + "1:0:1.5 | a", "propensity on line 3"),
        (GOOD + "0:0:0.5 | a", "Line 3 .* not one of 1, 2"),
        (GOOD + "1:0:0.5 |ns:x a", "Line 3 .* scale"),
        (BLOCK + " \n" + BLOCK + "\n" + BLOCK, "Line 5 .* shared line inside"),
        (BLOCK + "\n" + BLOCK + "0:1:0.5 | c", "Line 8 .* second cost"),
        (BLOCK + "\nshared | s", "Line 5 .* without actions"),
        (event() + event()[:-9], "Line 2 .* well-formed"),
        (event() + event(_labelIndex=2), "Line 2 .* `_labelIndex`"),
        (event() + event(_label_cost="NaN"), "cost on line 2"),
        (event() + event(pdrop=1), "Line 2 .* `pdrop`"),
        (event() + event({"x": [[1]]}), "Line 2 .* list inside a list"),
        (event() + event(_outcomes=[]), "Line 2 .* several slots"),
        (event() + '{"c":' * 10_000, "Line 2 .* nests deeper"),
    ],
    ids=lambda value: value[-20:],
)
def test_faulty_events_are_named_or_dropped_on_request(write, text, message):
    with pytest.raises(LogError, match=message):
        read_log(write(text))
    assert sum(read_log(write(text), on_invalid="drop").reading.dropped.values()) == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("| a\n| b", {}, "no labelled event.*2 unlabelled"),
        ("", {"format": "vw"}, "is empty"),
        ("1:0:0.5 | a\n| b", {}, "format='vw-adf'"),
        ("2 1:0:0.5 | a", {}, "format='vw-eval'"),
        (GOOD, {"actions": 1}, "action on line 2"),
        (GOOD, {"reward": "r"}, "omit `reward`"),
        ("4000000000:0:0.5 | a", {}, "the limit is"),
        (GOOD + "1:0:0.5 | a:1e999", {}, "Line 3 .* infinite"),
        (GOOD.encode() + b"1:0:0.5 | \xff", {}, "Line 3 .* UTF-8"),
    ],
)
def test_bad_files_are_named(write, text, options, message):
    with pytest.raises(LogError, match=message):
        read_log(write(text), **options)


NAMES = st.text("abé#=_'7", min_size=1, max_size=3)
VALUES = st.floats(-1e30, 1e30).filter(lambda value: abs(value) > 1e-30)
SECTIONS = st.lists(st.tuples(NAMES, st.lists(st.tuples(NAMES, VALUES), max_size=4)), max_size=3)


def summed(sections):
    totals = Counter()
    for space, pairs in sections:
        for name, value in pairs:
            totals[f"{space}^{name}"] += abs(value)
    return pytest.approx(dict(totals), rel=1e-14)


@quick
@given(SECTIONS, VALUES, st.floats(1e-9, 1))
def test_text_round_trips(write, sections, cost, p):
    body = "".join(
        f"|{s} " + "".join(f"{n}:{abs(v)!r} " for n, v in pairs) for s, pairs in sections
    )
    log = read_log(write(f"2:{cost!r}:{p!r} | {body}"))
    assert features(log) == summed(sections)
    assert (-log.reward[0], log.propensity[0]) == pytest.approx((cost, p), rel=1e-15)


@quick
@given(st.dictionaries(NAMES, st.dictionaries(NAMES, VALUES.map(abs), max_size=4), max_size=3))
def test_json_round_trips(write, context):
    shown = [
        (s, [p for p in d.items() if p[0][0] != "_"]) for s, d in context.items() if s[0] != "_"
    ]
    assert features(read_log(write(event(context)))) == summed(shown)


@quick
@given(
    st.sampled_from([GOOD, BLOCKS, event({"u": {"x": [1, {"y": "z"}]}}) * 2]),
    st.lists(
        st.tuples(st.integers(0, 400), st.sampled_from(b'\0\xff\n \t|:"\\{}[],-e0')), max_size=4
    ),
)
def test_damaged_bytes_give_a_log_or_a_log_error(write, text, edits):
    data = bytearray(text.encode())
    for place, byte in edits:
        data[place % len(data)] = byte
    try:
        log = read_log(write(bytes(data)))
    except LogError:
        return
    assert np.isfinite(log.reward / log.propensity).all()
