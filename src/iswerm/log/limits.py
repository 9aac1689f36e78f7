"""The largest input that is accepted. Anything beyond is refused before it costs much."""

from iswerm.errors import LogError

ACTIONS = 100_000
DENSE_FEATURES = 20_000
SPARSE_FEATURES = 2_000_000
LINE_BYTES = 16 << 20
NESTING = 64
MAGNITUDE = 1e100
"""Of a reward or an inverse propensity, so that sums of their squares stay finite."""


def require_actions(count: int) -> None:
    if count > ACTIONS:
        raise LogError(
            f"The log has {count:,} different actions; the limit is {ACTIONS:,}. Check that the "
            "action is not an identifier or a continuous quantity, or group the actions."
        )


def require_features(count: int, sparse: bool) -> None:
    if count > (limit := SPARSE_FEATURES if sparse else DENSE_FEATURES):
        mend = "Hash or drop the rare ones" if sparse else "Choose some, or give a sparse matrix"
        raise LogError(f"The log has {count:,} features; the limit is {limit:,}. {mend}.")
