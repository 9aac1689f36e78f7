"""A file as chunks of whole lines, and the format that it is in."""

import gzip
import io
import re
import zlib
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import numpy as np

from iswerm.errors import LogError
from iswerm.files import PathLike
from iswerm.log import limits
from iswerm.log.labels import suggest

TABLE_FORMATS = ("csv", "parquet", "arrow", "jsonl", "xlsx")
TABLE_ENDINGS = (
    *(".parquet", ".pq", ".arrow", ".feather", ".xlsx"),
    *(ending + packed for ending in (".csv", ".tsv", ".jsonl") for packed in ("", ".gz")),
)
VW_FORMATS = ("vw", "vw-eval", "vw-adf", "dsjson")

_ALIASES = {"tsv": "csv", "ndjson": "jsonl", "json": "jsonl", "excel": "xlsx", "feather": "arrow"}
_SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11": "xlsx",
}
_CHUNK = 1 << 22
_VW_LABEL = re.compile(rb"^[^|,;\n]*?[^\s:|]:[^\s:|]+:[^\s:|]+[^|,;\n]*\|", re.MULTILINE)


def existing(path: PathLike) -> Path:
    if not isinstance(path, str) and not hasattr(path, "__fspath__"):
        raise LogError(
            f"A path is needed, not a {type(path).__name__}; for a frame use from_frame."
        )
    file = Path(path).expanduser()
    if file.is_dir():
        raise LogError(f"{file} is a folder. Name a file, or read a log in parts with scan_log.")
    if not file.exists():
        siblings = sorted(p.name for p in file.parent.iterdir()) if file.parent.is_dir() else []
        hint = suggest(file.name, siblings[:2000])
        raise LogError(f"There is no file {file}. {hint if hint.endswith('?') else ''}".strip())
    if not file.is_file():
        raise LogError(f"{file} is a pipe or a device. Save the rows to a file first.")
    return file


def find_format(file: Path, given: str | None) -> str:
    """The format that the user named, else the one that the first bytes show.

    Vowpal Wabbit's text is "vw-text" here: its reader tells the three kinds apart.
    """
    if given is not None:
        name = str(given).lower().replace("_", "-")
        if (name := _ALIASES.get(name, name)) not in (formats := TABLE_FORMATS + VW_FORMATS):
            raise LogError(f"There is no format {given!r}. {suggest(given, formats)}")
        return name
    start = _first_bytes(file)
    for signature, name in _SIGNATURES.items():
        if start.startswith(signature):
            return name
    endings = {ending.lower() for ending in file.suffixes[-2:]}
    if named := endings & {".parquet", ".xlsx"}:
        return named.pop()[1:]
    with closing(chunks(file, 1 << 16)) as lines:
        head = next(lines, b"").lstrip()
    if b'"_multi"' in head or b'"_label_ca"' in head or ".dsjson" in endings:
        return "dsjson"
    if re.match(rb"[\[\s]*\{", head) or endings & {".jsonl", ".ndjson", ".json"}:
        return "jsonl"
    first = head.partition(b"\n")[0]
    is_vw = re.match(rb"(shared\s[^|]*|[\d ]*)\|", first) or (
        b"|" in first and _VW_LABEL.match(first)
    )
    if endings & {".vw", ".ldf"} or (is_vw and not endings & {".csv", ".tsv"}):
        return "vw-text"
    return "csv"


def chunks(file: Path, size: int = _CHUNK) -> Generator[bytes, None, None]:
    """The text of a plain or gzipped file in UTF-8, in runs of whole lines that end in LF."""
    lines_before = 0
    try:
        with (gzip.open if _first_bytes(file).startswith(b"\x1f\x8b") else open)(file, "rb") as raw:
            text = io.TextIOWrapper(raw, encoding="utf-8-sig", errors="surrogateescape")
            while chunk := text.read(size):
                started = len(chunk) - chunk.rfind("\n") - 1
                rest = text.readline(limits.LINE_BYTES + 1) if started else ""
                if started + len(rest) > limits.LINE_BYTES:
                    line = lines_before + chunk.count("\n") + 1
                    raise LogError(
                        f"Line {line} of {file} is longer than the limit of "
                        f"{limits.LINE_BYTES >> 20} MB. Each row needs a line of its own."
                    )
                chunk += rest
                encoded = (chunk if chunk.endswith("\n") else chunk + "\n").encode()
                lines_before += count_lines(encoded)
                yield encoded
    except UnicodeEncodeError as error:
        line = lines_before + error.object.count("\n", 0, error.start) + 1
        raise LogError(f"Line {line} of {file} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise LogError(f"Cannot read {file} past line {lines_before + 1}: {error}.") from error


def count_lines(text: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _first_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as raw:
            return raw.read(8)
    except OSError as error:
        raise LogError(f"Cannot read {file}: {error.strerror}.") from error
