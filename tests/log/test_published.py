"""Published logs against the values in their folder's README, where ISWERM_DATA names a copy."""

import os
import re
from pathlib import Path

import pytest

import iswerm

FOLDER = Path(os.environ.get("ISWERM_DATA", "")) / "logs"
pytestmark = pytest.mark.skipif("ISWERM_DATA" not in os.environ, reason="needs published logs")
OBD = {"action": "item_id", "reward": "click", "propensity": "propensity_score"}


def listed(cells):
    lines = (FOLDER / "README.md").read_text().splitlines()
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]
    return [row for row in rows if len(row) == cells and row[-1][-1:].isdigit()]


def uniform(log):
    return [iswerm.evaluate(log, "uniform", name).value for name in ("ipw", "snipw")]


def test_open_bandit_logs():
    rows = {row[0]: row for row in listed(9)}
    assert len(rows) == 6
    for name, (_, actions, _, ipw, snipw, *_) in rows.items():
        log = iswerm.read_log(FOLDER / "obd" / name, **OBD)
        assert log.n_actions == int(actions)
        assert uniform(log) == pytest.approx([float(ipw), float(snipw)], abs=1e-9)
        found, rate = iswerm.evaluate(log, "uniform"), rows[name.replace("bts", "random")][3]
        assert found.lower < float(rate) < found.upper
        assert found.upper < 0.02 or name == "bts_women.csv.gz"


def test_vowpal_wabbit_logs():
    rows = listed(8)
    assert len(rows) == 18
    for name, format, _, labelled, _, cost, ipw, snipw in rows:
        actions = re.search(r"--cb (\d+)", format)
        log = iswerm.read_log(FOLDER / "vw" / name, actions=actions and int(actions[1]))
        assert len(log) == int(labelled), name
        assert iswerm.evaluate(log, "logger").value == pytest.approx(float(cost), abs=1e-8), name
        assert uniform(log) == pytest.approx([-float(ipw), -float(snipw)], abs=1e-8), name
