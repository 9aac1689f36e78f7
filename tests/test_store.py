import json
from pathlib import Path

import numpy as np
import pytest
from parted_logs import shop_table
from policy_logs import make_log, planes

import iswerm
from iswerm import LogError

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def path(tmp_path):
    iswerm.learn(make_log(planes, 200), "linear").save(tmp_path / "policy.json")
    return tmp_path / "policy.json"


def test_a_json_formatter_does_no_harm(path):
    before = iswerm.load(path).to_dict()
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    assert iswerm.load(path).to_dict() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: '{"a": 1}', "not a policy or reward model"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade iswerm"),
        (lambda text: text.replace('"is_cost": false', '"is_cost": true'), "differs from what"),
        (lambda text: text.replace('"kind": "policy"', '"kind": "os"'), "'os' is missing or"),
    ],
)
def test_damaged_and_newer_files_are_refused(path, change, message):
    path.write_text(change(path.read_text()))
    with pytest.raises(LogError, match=message):
        iswerm.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before, policy = path.read_bytes(), iswerm.load(path)

    def fill_the_disk(self, text, **_):
        self.write_bytes(text[:10].encode())
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        policy.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    "name", ["constant", "linear", "tree", "blend", "model-linear", "model-tree"]
)
def test_files_of_format_1_still_open_and_act_as_they_did(name):
    """They were learned from `shop_table(1200)`, and must never be written again."""
    saved, table = iswerm.load(SAVED / f"{name}.json"), shop_table(1200)
    expected = json.loads((SAVED / "predictions.json").read_text())[name]
    found = (
        saved.predict(table[::40]) if name.startswith("model") else saved.predict_proba(table[::40])
    )
    np.testing.assert_allclose(found, expected, atol=1e-9)
    if name in ("linear", "tree", "blend"):
        assert iswerm.evaluate(iswerm.Log.from_frame(table), saved).rows_used == 300
