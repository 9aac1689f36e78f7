import numpy as np
import polars as pl
import pytest
from parted_logs import shop_table, write_parts

import iswerm
from iswerm import Log, LogError, scan_log
from iswerm.log import blocks, scan
from iswerm.policies import shallow
from iswerm.rewards import outcome

TABLE = shop_table()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(scan, "BATCH_CELLS", 5000)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 400)


@pytest.fixture
def folder(tmp_path):
    return write_parts(TABLE, tmp_path / "log")


def require_same_rows(disk, memory):
    for name in ("actions", "schema", "bounds", "reading", "notes", "first_row"):
        assert getattr(disk, name) == getattr(memory, name)
    for name in ("X", "action", "reward", "propensity", "time", "input_row"):
        np.testing.assert_equal(getattr(disk.load(), name), getattr(memory, name))


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize("options", [{}, {"on_invalid": "drop"}, {"fill_reward": 0}], ids=str)
def test_any_slice_has_the_rows_of_the_whole_table(tmp_path, ending, options):
    is_gap = (pl.int_range(pl.len()) % 7 == 0) | pl.int_range(pl.len()).is_between(180, 540)
    table = TABLE.with_columns(reward=pl.when(~is_gap).then("reward")) if options else TABLE
    disk = scan_log(write_parts(table, tmp_path / "log", ending), **options)
    memory = Log.from_frame(table, **options)
    for start, stop in [
        (0, None),
        (9, 9),
        *np.sort(np.random.default_rng(0).integers(4000, size=(8, 2))),
    ]:
        require_same_rows(disk[start:stop], memory[start:stop])
    require_same_rows(disk[100:][-50:], memory[100:][-50:])


def test_every_function_gives_the_answer_from_memory(folder, monkeypatch):
    monkeypatch.setattr(shallow, "MOST_CELLS", 0)
    monkeypatch.setattr(shallow, "BLOCK_CELLS", 4000)

    def answers(log):
        tree, linear = (iswerm.learn(log, kind) for kind in ("tree", "linear"))
        model = iswerm.fit(log, "linear", "iswerm")
        ways = [{}, {"estimator": "betting"}, {"by": "city"}, {"anytime": True}]
        return [
            *(iswerm.compare(log, ["each", tree.policy], **way).to_dict() for way in ways),
            iswerm.diagnose(log).to_dict(),
            tree.to_dict(),
            linear.policy.to_dict(),
            linear.policy.predict(log).tolist(),
            model.coefficients().to_dict(),
            model.predict(log).tolist(),
            iswerm.importance_weights(log).tolist(),
        ]

    assert answers(scan_log(folder / "*.parquet")) == answers(Log.from_frame(TABLE))


def test_a_boosted_policy_trains_on_a_stated_sample_and_is_judged_on_all(folder, monkeypatch):
    monkeypatch.setattr(outcome, "MOST_ROWS", 2000)
    result = iswerm.learn(scan_log(folder), "boosted")
    assert (result.verdict, result.value.rows_used) == ("better", 1500)
    assert any("of the 4,500 training rows" in note.message for note in result.notes)


def test_digits_in_one_part_of_a_text_column_stay_text(tmp_path):
    table = TABLE.with_columns(
        city=pl.when(pl.int_range(pl.len()) > 500).then("city").otherwise(pl.lit("7"))
    )
    require_same_rows(scan_log(write_parts(table, tmp_path / "log", "csv")), Log.from_frame(table))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.with_columns(pl.col("timestamp") - 10**6), "begins before .*part-6"),
        (lambda part: part.reverse(), "out of time order"),
        (lambda part: part.drop("age"), "lacks the column 'age'"),
        (lambda part: part.with_columns(extra=1), "has the column 'extra'"),
        (lambda part: part.with_columns(city=1), "text in some parts"),
        (lambda part: part.with_columns(propensity=0.0), "propensity on row 1 "),
        (lambda part: part.with_columns(age=pl.lit("old")), "'age'"),
        (None, "not a sound Parquet file"),
    ],
)
def test_a_faulty_part_is_named(folder, change, message):
    file = folder / "part-7.parquet"
    if change is None:
        file.write_bytes(file.read_bytes()[:-100])
    else:
        change(pl.read_parquet(file)).write_parquet(file)
    with pytest.raises(LogError, match=message) as caught:
        scan_log(folder)
    assert "part-7.parquet" in str(caught.value)


def test_wrong_propensities_in_late_parts_are_refused(tmp_path):
    halved = pl.col("propensity") / (1 + (pl.int_range(pl.len()) > 3000))
    with pytest.raises(LogError, match="cannot be true"):
        scan_log(write_parts(TABLE.with_columns(halved), tmp_path / "log"))


def test_a_part_that_changes_later_is_noticed(folder):
    log = scan_log(folder)
    TABLE[:5].write_parquet(folder / "part-3.parquet")
    with pytest.raises(LogError, match="part-3.parquet has changed"):
        iswerm.evaluate(log, "uniform")


def test_no_parts_and_repeated_parts(tmp_path, folder):
    with pytest.raises(LogError, match="holds no table"):
        scan_log(tmp_path / "*.parquet")
    with pytest.raises(LogError, match="named twice"):
        scan_log([folder, folder / "part-2.parquet"])
