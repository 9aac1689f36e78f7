import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from parted_logs import shop_table, write_parts
from sklearn.datasets import load_iris, load_wine

import iswerm
from iswerm.cli import main
from iswerm.cli.demo import wines
from iswerm.cli.output import with_flags
from iswerm.log import rows

TABLE = shop_table(1500)
ESTIMATE = {"value", "lower", "upper", "level", "estimator", "guarantee", "notes"}
ESTIMATE |= {"effective_sample_size", "rows_used"}


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command line in a folder that holds log.csv."""
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("log.csv")

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["iswerm", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        assert ended.value.code == status, err
        found = json.loads(out, parse_constant=pytest.fail) if "--json" in line and out else None
        return SimpleNamespace(out=out, err=err, json=found)

    return run


def test_learn_then_predict_and_evaluate(run, tmp_path):
    learned = run("learn log.csv --policy tree --out out --sql --json").json
    result = iswerm.learn(iswerm.read_log("log.csv"), "tree")
    assert (learned["verdict"], learned["features"]) == ("better", ["age", "city"])
    assert learned["value"].keys() >= ESTIMATE and learned["gain"]["lower"] == result.gain.lower
    assert "iswerm learn log.csv --policy tree" in (tmp_path / "out/report.html").read_text()
    assert (tmp_path / "out/policy.sql").read_text().strip() == result.policy.to_sql()

    run("predict out/policy.json log.csv --out actions.csv")
    written = pl.read_csv("actions.csv")
    assert written["recommended_action"].to_list() == result.policy.predict(TABLE).tolist()
    assert written.drop("recommended_action").equals(TABLE)

    found = run("evaluate log.csv --policy out/policy.json --policy each --json").json
    assert [e["policy"] for e in found["estimates"]][:2] == ["out/policy.json", "always:call"]
    assert {estimate["rows_used"] for estimate in found["estimates"]} == {375}


def test_text_leads_with_the_answer_and_ends_with_what_was_read(run):
    text = run("evaluate log.csv --policy always:call --baseline logger --ignore city").out
    assert "whether always:call beats the logger" in text.splitlines()[0]
    assert "Order: timestamp." in text and "Features: age.\nLeft out: city (ignored)." in text


@pytest.mark.parametrize("line", ["evaluate log.csv --policy each", "diagnose log.csv"])
def test_reports_show_the_logs_health_and_their_command(run, tmp_path, line):
    run(f"{line} --report page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Plot: shares" in page and f"iswerm {line} --report page.html" in page
    assert ("Plot: path" in page) == line.startswith("evaluate")


def test_column_options_reach_the_reader(run):
    renamed = TABLE.rename({"action": "Arm", "reward": "spend", "propensity": "p"})
    renamed.with_columns(rule=pl.lit("call")).write_csv("other.csv", separator=";")
    options = "--action arm --cost spend --propensity p --reward-range 0,2 --features age --by city"
    found = run(f"evaluate other.csv {options} --policy column:rule --estimator snipw --json").json
    called = TABLE.filter(action="call")
    (estimate,) = found["estimates"]
    expected = np.average(called["reward"], weights=1 / called["propensity"])
    assert (estimate["value"], estimate["is_cost"]) == (pytest.approx(expected), True)
    assert (list(estimate["groups"]), found["features"]) == (["Bern", "Chur", "Zug"], ["age"])


def test_vowpal_wabbit_costs_are_minimised(run, tmp_path):
    (tmp_path / "log.vw").write_text("1:3:0.5 | x\n1:5:0.5 | x\n2:1:0.5 | x\n2:2:0.5 | x\n")
    assert (
        "always 2, chosen for low cost" in run("learn log.vw --actions 2 --holdout 0 --out o").out
    )
    run("predict o/policy.json log.vw --out actions.csv")
    assert pl.read_csv("actions.csv")["recommended_action"].to_list() == [2] * 4


def test_a_model_predicts_every_actions_reward(run):
    options = "--model linear --weighting iswerm --coefficients"
    assert "lower" in run(f"fit log.csv {options} --out model.json --json").json["coefficients"][0]
    run("predict model.json log.csv --out means.parquet")
    written, model = pl.read_parquet("means.parquet"), iswerm.load("model.json")
    means = written.select(pl.selectors.starts_with("predicted_reward_")).to_numpy()
    np.testing.assert_allclose(means, model.predict(TABLE))
    assert written["recommended_action"].to_list() == [model.actions[i] for i in means.argmax(1)]


def test_a_model_never_recommends_an_action_without_data(run):
    TABLE.with_columns(reward=-1 - pl.col("reward")).write_csv("log.csv")
    run("fit log.csv --actions aaa,call,email,gift --model ridge --weighting iswerm --out m.json")
    counts = run("predict m.json log.csv --out a.csv --json").json["counts"]
    assert "aaa" not in [count["action"] for count in counts]


def test_exploring_writes_a_log_to_learn_from(run):
    TABLE.select("age", "city").write_csv("new.csv")
    run("learn log.csv --policy linear --out out")
    run("predict out/policy.json new.csv --explore 0.3 --probabilities --out next.csv")
    drawn = pl.read_csv("next.csv")
    assert sorted(drawn["propensity"].unique()) == pytest.approx([0.1, 0.8])
    assert (drawn["propensity"] < 0.5).mean() == pytest.approx(0.2, abs=0.04)
    for row in drawn.iter_rows(named=True):
        assert row[f"probability_{row['recommended_action']}"] == pytest.approx(row["propensity"])
    again = run("predict out/policy.json log.csv --explore 0.3 --out again.csv --json").json
    assert again["columns"] == ["recommended_action", "recommended_propensity"]


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "parquet", "jsonl"])
def test_a_folder_serves_like_one_file(run, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(rows, "BATCH_CELLS", 900)
    write_parts(TABLE, tmp_path / "parts")
    whole, parts = (run(f"diagnose {log} --json").json for log in ("log.csv", "parts"))
    assert parts == whole
    policy = iswerm.learn(iswerm.read_log("log.csv"), "linear").policy
    policy.save("policy.json")
    run(f"predict policy.json parts/*.parquet --out actions.{ending}")
    written = iswerm.read_log(f"actions.{ending}", keep="recommended_action")
    assert written.kept["recommended_action"].tolist() == policy.predict(TABLE).tolist()


def test_formulas_stay_text_and_come_back_as_they_were(run):
    table = TABLE.with_columns(pl.col("action").replace("email", "=cmd()"), -pl.col("age"))
    table.rename({"city": "@city"}).write_csv("log.csv")
    run("learn log.csv --policy tree --out out")
    run("predict out/policy.json log.csv --out actions.csv")
    written = pl.read_csv("actions.csv")
    assert set(written["recommended_action"]) >= {"'=cmd()", "call"} and "'@city" in written
    assert written["age"].equals(table["age"])
    again = iswerm.read_log("actions.csv", ignore="recommended_action")
    assert (again.actions[0], again.features) == ("=cmd()", ("age", "@city"))


def test_a_simulated_log_reads_without_options(run):
    X, labels = load_iris(return_X_y=True)
    pl.DataFrame(X).with_columns(kind=labels).write_csv("iris.csv")
    run("simulate iris.csv --label Kind --rounds 900 --noise 0 --out log.parquet")
    log, direct = iswerm.read_log("log.parquet"), iswerm.simulate(X, labels, 900, noise=0).log
    for name in ("X", "action", "reward", "propensity", "floor"):
        np.testing.assert_equal(getattr(log, name), getattr(direct, name))


def test_the_demos_wines_are_scikit_learns():
    (features, cultivars), (X, labels) = wines(), load_wine(return_X_y=True)
    np.testing.assert_equal(np.column_stack(list(features.values())), X)
    assert np.unique(cultivars, return_inverse=True)[1].tolist() == labels.tolist()


def test_a_fresh_process_prints_only_its_json(tmp_path):
    TABLE.write_csv(log := tmp_path / "log.csv")
    command = [sys.executable, "-m", "iswerm", "learn", log, "--out", tmp_path, "--json"]
    assert json.loads(subprocess.check_output(command))["verdict"] == "better"


def test_the_demo_covers_its_truth(run, tmp_path):
    found = run("demo --json").json
    assert found["value"]["lower"] <= found["true_value"] <= found["value"]["upper"]
    assert found["verdict"] == "better" and all((tmp_path / f).exists() for f in found["files"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learn log.csv --reward rewrd --out out", "Did you mean 'reward'?"),
        ("learn empty.csv --out out", "empty.csv is empty"),
        ("learn zero.csv --out out", "propensity on row 1 (column 'propensity') is 0"),
        ("learn zero.csv --out out", "--on-invalid drop"),
        ("learn log.csv --holdout 2 --out out", "--holdout is 2.0"),
        ("learn log.csv --max-bins many --out out", "--max-bins"),
        ("learn log.csv --out log.csv", "is a file"),
        ("learn logs.csv --out out", "Did you mean 'log.csv'?"),
        ("fit log.csv --out log.csv", "would be overwritten"),
        ("diagnose log.csv --report ./log.csv", "would be overwritten"),
        ("evaluate log.csv --policy unifrom --json", "Unknown policy"),
        ("evaluate log.csv --policy nothing.json", "Cannot read nothing.json"),
        ("evaluate log.csv --policy uniform --reward-range 1", "two numbers"),
        ("predict out/policy.json log.csv --out log.csv", "would be overwritten"),
        ("predict out/policy.json log.csv --out out/a.csv --column age", "already have a column"),
        ("predict out/policy.json log.csv --out out/a.csv --explore 2", "from 0 to 1"),
        ("predict out/policy.json log.csv --out out/a.xlsx", "must end in"),
        ("predict out/policy.json zero.csv --out out/a.csv", "lack the feature column 'age'"),
        ("predict log.csv log.csv --out out/a.csv", "log.csv is damaged"),
        ("simulate log.csv --label cty --out out/a.csv", "Did you mean 'city'?"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(run, tmp_path, line, message):
    (tmp_path / "empty.csv").touch()
    TABLE.drop("age").with_columns(propensity=0).write_csv("zero.csv")
    iswerm.learn(iswerm.read_log("log.csv"), "linear").save("out/policy.json")
    (tmp_path / "out/a.csv").write_text("earlier output")

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before, ended = files(), run(line, status=2)
    said = [text for text in ended.err.splitlines() if not text.startswith("[")]
    assert len(said) == 1 and message in said[0] and not ended.out
    assert files() == before


def test_keywords_become_options():
    message = "Use ignore=['my id'], `row_weight`, fill_reward=0 or checks=False on 'cost=3'."
    assert with_flags(message) == (
        "Use --ignore 'my id', --row-weight, --fill-reward 0 or --no-checks on 'cost=3'."
    )


@pytest.mark.parametrize("arguments", ["--help", "--version", "learn --help"])
def test_help_loads_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "iswerm", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "iswerm" in done.stdout and "typer" in loaded
    assert not loaded & {"numpy", "polars", "rich"}
