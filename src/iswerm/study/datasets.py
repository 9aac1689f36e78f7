"""The study's labelled tables: the paper's OpenML-CC18 sets, or any folder of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from iswerm.errors import LogError
from iswerm.files import PathLike
from iswerm.log.labels import suggest
from iswerm.log.source import TABLE_ENDINGS
from iswerm.progress import track
from iswerm.results.table import Table
from iswerm.simulation.environment import Environment

# The 51 sets of OpenML-CC18 (https://www.openml.org/s/99) with at most 60 features.
CC18 = {
    3: "kr-vs-kp",
    6: "letter",
    11: "balance-scale",
    15: "breast-w",
    18: "mfeat-morphological",
    22: "mfeat-zernike",
    23: "cmc",
    29: "credit-approval",
    31: "credit-g",
    32: "pendigits",
    37: "diabetes",
    38: "sick",
    44: "spambase",
    46: "splice",
    50: "tic-tac-toe",
    54: "vehicle",
    151: "electricity",
    182: "satimage",
    188: "eucalyptus",
    307: "vowel",
    469: "analcatdata_dmft",
    1049: "pc4",
    1050: "pc3",
    1053: "jm1",
    1063: "kc2",
    1067: "kc1",
    1068: "pc1",
    1461: "bank-marketing",
    1462: "banknote-authentication",
    1464: "blood-transfusion-service-center",
    1475: "first-order-theorem-proving",
    1480: "ilpd",
    1489: "phoneme",
    1494: "qsar-biodeg",
    1497: "wall-robot-navigation",
    1510: "wdbc",
    1590: "adult",
    4534: "PhishingWebsites",
    4538: "GesturePhaseSegmentationProcessed",
    6332: "cylinder-bands",
    23381: "dresses-sales",
    23517: "numerai28.6",
    40499: "texture",
    40668: "connect-4",
    40701: "churn",
    40975: "car",
    40982: "steel-plates-fault",
    40983: "wilt",
    40984: "segment",
    40994: "climate-model-simulation-crashes",
    41027: "jungle_chess_2pcs_raw_endgame_complete",
}
LABEL_NAMES = ("class", "label", "target")
# Where each bin of the paper's Table 1 begins, and its count there.
PAPER_BINS = {
    "rows": {1: 16, 1_000: 25, 10_000: 10},
    "classes": {2: 30, 3: 15, 10: 6},
    "features": {0: 14, 10: 22, 30: 14},
}


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    environment: Environment
    label: str = "class"

    @cached_property
    def digest(self) -> str:
        """Of all that the study sees of the table."""
        numbers, kind = self.environment.numbers, self.environment.kind
        content = f"{numbers.shape}".encode() + numbers.tobytes() + kind.tobytes()
        return hashlib.sha256(content).hexdigest()


def from_openml(only: Sequence[str] = ()) -> list[Dataset]:
    """The paper's sets, which scikit-learn downloads once and keeps in its data folder."""
    from sklearn.datasets import fetch_openml

    ids = {f"{data_id}_{name}": data_id for data_id, name in CC18.items()}
    datasets = []
    for name in track(_chosen(list(ids), only), "Fetching from OpenML"):
        try:
            # This parser needs no pandas, and codes nominal features as the paper does.
            X, labels = fetch_openml(
                data_id=ids[name], as_frame=False, parser="liac-arff", return_X_y=True
            )
        except (OSError, ValueError) as error:
            raise LogError(
                f"Could not get data set {ids[name]} from OpenML: {error}. Try again, or give "
                "a folder of labelled tables with --data."
            ) from error
        datasets.append(Dataset(name, Environment.from_labels(X, labels)))
    return datasets


def from_folder(
    folder: PathLike, label: str | None = None, only: Sequence[str] = ()
) -> list[Dataset]:
    """Every table in `folder` but one called index.

    The label is the column `label`, else one called class, label or target, else the last.
    """
    from iswerm.log.tables import read_table

    if not Path(folder).is_dir():
        raise LogError(f"{folder} is not a folder. Give a folder of labelled tables.")
    paths: dict[str, Path] = {}
    for path in sorted(Path(folder).iterdir()):
        ending = next((end for end in TABLE_ENDINGS if path.name.lower().endswith(end)), "")
        name = path.name[: -len(ending)]  # Empty if the file is no table.
        if name and not name.startswith(".") and name.lower() != "index":
            if name in paths:
                raise LogError(f"{paths[name]} and {path} have the same name. Rename one.")
            paths[name] = path
    if not paths:
        raise LogError(f"{folder} holds no table: no file ends in {', '.join(TABLE_ENDINGS)}.")
    datasets = []
    for name in track(_chosen(list(paths), only), "Reading"):
        frame = read_table(paths[name])
        usual = (c for known in LABEL_NAMES for c in frame.columns if c.casefold() == known)
        column = label or next(usual, frame.columns[-1])
        try:
            datasets.append(Dataset(name, Environment.from_labels(frame, column), column))
        except LogError as error:
            raise LogError(f"{paths[name]}, with the label {column!r}: {error}") from error
    return datasets


def describe(datasets: Sequence[Dataset]) -> Table:
    worlds = [dataset.environment for dataset in datasets]
    return Table(
        {
            "dataset": [dataset.name for dataset in datasets],
            "label": [dataset.label for dataset in datasets],
            "rows": [len(world) for world in worlds],
            "classes": [len(world.actions) for world in worlds],
            "features": [len(world.schema) for world in worlds],
        }
    )


def table1(datasets: Sequence[Dataset]) -> Table:
    """How many sets fall in each bin of the paper's Table 1, beside the paper's own counts."""
    sizes, rows = describe(datasets), []
    for quantity, bins in PAPER_BINS.items():
        for place, (low, high) in enumerate(pairwise([*bins, float("inf")])):
            names = (f"under {high:,}", f"{low:,} to {high - 1:,}", f"{low:,} or more")
            name = "2" if (low, high) == (2, 3) else names[place]
            count = sum(low <= size < high for size in sizes[quantity])
            rows.append((quantity, name, count, bins[int(low)]))
    return Table(
        dict(zip(("quantity", "range", "datasets", "paper"), zip(*rows, strict=True), strict=True))
    )


def _chosen(names: list[str], only: Sequence[str]) -> list[str]:
    """Those that `only` asks for, if any. "32_pendigits" also answers to 32 and to pendigits."""
    aliases = {name: {name, *name.split("_", 1)} for name in names}
    for wanted in only:
        if not any(wanted in known for known in aliases.values()):
            raise LogError(f"There is no data set {wanted!r}. {suggest(wanted, names)}")
    return [name for name in names if not only or aliases[name] & set(only)]
