import hashlib
import io
import json
from urllib.error import URLError

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import _openml

from iswerm import LogError
from iswerm.study.datasets import CC18, from_folder, from_openml, table1

ARFF = b"""@relation cmc
@attribute id numeric
@attribute age numeric
@attribute work {yes,no,some}
@attribute method {b,a}
@data
1,20,no,a
2,?,some,b
3,40,?,a
"""


def feature(index, name, kind, missing=0, identifier="false", target="false"):
    return {
        "index": str(index),
        "name": name,
        "data_type": kind,
        "is_target": target,
        "is_ignore": "false",
        "is_row_identifier": identifier,
        "number_of_missing_values": str(missing),
    }


@pytest.fixture
def openml(monkeypatch, tmp_path):
    """Answers scikit-learn's own `fetch_openml` in place of the network. Returns its pages."""
    description = {
        "id": "23",
        "name": "cmc",
        "status": "active",
        "format": "ARFF",
        "url": "https://openml.invalid/data/v1/download/23/cmc.arff",
        "md5_checksum": hashlib.md5(ARFF).hexdigest(),
    }
    features = [
        feature(0, "id", "numeric", identifier="true"),
        feature(1, "age", "numeric", missing=1),
        feature(2, "work", "nominal", missing=1),
        feature(3, "method", "nominal", target="true"),
    ]
    quality = [{"name": "NumberOfInstances", "value": "3.0"}]
    pages = {
        "/data/23": json.dumps({"data_set_description": description}).encode(),
        "/features/23": json.dumps({"data_features": {"feature": features}}).encode(),
        "/qualities/23": json.dumps({"data_qualities": {"quality": quality}}).encode(),
        "/cmc.arff": ARFF,
    }

    class Response(io.BytesIO):
        info = dict

    def urlopen(request, *_, **__):
        for ending, page in pages.items():
            if request.full_url.endswith(ending):
                return Response(page)
        raise URLError("no route")

    monkeypatch.setattr(_openml, "urlopen", urlopen)
    monkeypatch.setattr(_openml.time, "sleep", lambda seconds: None)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))
    return pages


def test_openml_sets_are_coded_filled_and_cached(openml):
    [dataset] = from_openml(["cmc"])
    assert (dataset.name, dataset.environment.actions) == ("23_cmc", ("a", "b"))
    np.testing.assert_array_equal(dataset.environment.numbers, [[20, 1], [30, 2], [40, 1.5]])
    np.testing.assert_array_equal(dataset.environment.kind, [0, 1, 0])
    openml.clear()
    assert from_openml(["23"])[0].digest == dataset.digest
    assert len(CC18) == 51


@pytest.mark.filterwarnings("ignore:A network error")
def test_openml_out_of_reach(openml):
    with pytest.raises(LogError, match="data set 3 from OpenML.*--data"):
        from_openml()


def test_folder_of_mixed_tables(tmp_path):
    (tmp_path / "a.csv").write_text("Class,x,town\nu,1,Rome\nv,,Oslo\nu,3,Rome\n")
    wide = {f"x{j}": np.zeros(1_000) for j in range(10)}
    pl.DataFrame({**wide, "kind": np.arange(1_000) % 10}).write_parquet(tmp_path / "b.parquet")
    (tmp_path / "index.csv").write_text("name\na\nb\n")
    (tmp_path / "README.md").write_text("Two tables.")
    a, b = from_folder(tmp_path)
    assert (a.label, b.label) == ("Class", "kind")
    np.testing.assert_array_equal(a.environment.numbers, [[1, 1], [2, 0], [3, 1]])
    assert table1([a, b])["datasets"] == [1, 1, 0, 1, 0, 1, 1, 1, 0]
    assert from_folder(tmp_path, "town", ["a"])[0].environment.actions == ("Oslo", "Rome")
    with pytest.raises(LogError, match="b.parquet, with the label 'town'"):
        from_folder(tmp_path, "town")
    with pytest.raises(LogError, match="no data set 'c'"):
        from_folder(tmp_path, only=["c"])


def test_folder_without_tables(tmp_path):
    with pytest.raises(LogError, match="holds no table"):
        from_folder(tmp_path)
    with pytest.raises(LogError, match="is not a folder"):
        from_folder(tmp_path / "absent")
