"""Opens any value of `--dataset` as a list of sources, and reads their headings."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.core.errors import UsageError, log
from tfagents_lite.core.imports import import_extra, is_a
from tfagents_lite.core.text import decoded
from tfagents_lite.datasets import headers, minari_files
from tfagents_lite.datasets.columns import Columns, natural
from tfagents_lite.datasets.csv_files import Csv
from tfagents_lite.datasets.sources import Arrays, Frame, Npz, Parquet, Source

_JSON = (".jsonl", ".ndjson")
_SUFFIXES = (".npz", ".csv", ".tsv", ".parquet", ".pq", ".xlsx", *_JSON)
_OTHER_FORMATS = {
    b"\x89HDF": "HDF5",
    b"\x93NUMPY": "a single .npy array",
    b"\x80": "a pickle, which is never opened",
    b"\xd0\xcf\x11\xe0": "a spreadsheet in Excel's old format",
}
_FAILURES = OSError, ValueError, KeyError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error


@contextlib.contextmanager
def reading(name: Any) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except _FAILURES as e:
        cause = getattr(e, "strerror", None) or str(e).strip().partition(". ")[0].rstrip(".")
        raise UsageError(f"{name} cannot be read: {cause}.") from None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _sheets(path: Path, columns: Columns) -> list[Source]:
    """Returns the sheets with a log's header, or else the first sheet, for the error message."""
    import pandas as pd

    import_extra("openpyxl", "datasets", str(path))
    settings = dict(header=None, dtype=object, keep_default_na=False, na_values=[""])
    found: list[tuple[int, Source]] = []
    for name, sheet in pd.read_excel(path, None, engine="openpyxl", **settings).items():
        head = [list(map(str, row)) for row in sheet[: headers.HEAD].fillna("").to_numpy()]
        each = [headers.score(iter(head[i:]), i, columns) for i in range(len(head))]
        if each:
            start = each.index(max(each))
            rows = sheet[start + 1 :].set_axis([x.strip() for x in head[start]], axis=1)
            rows = rows.dropna(how="all").infer_objects()
            found.append((max(each)[0], Frame(rows, f"{path}, sheet {name}", rows.index + 1)))
    if not found:
        raise UsageError(f"{path} is empty.")
    most = max(roles for roles, _ in found)
    return [sheet for roles, sheet in found if roles == most][: None if most else 1]


def _json_object(line: str, place: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(record := json.loads(line), dict):
            return record
    raise UsageError(f"{place}: expected a JSON object on each line, not {line.strip()!r:.40}.")


def _json_lines(name: str, contents: bytes) -> Source:
    import pandas as pd

    lines = {i: x for i, x in enumerate(io.StringIO(decoded(contents)), 1) if x.strip()}
    records = [_json_object(line, f"{name}, line {number}") for number, line in lines.items()]
    # A nested object has a column for each of its keys, as a Dict observation does.
    frame = pd.json_normalize(records, sep="_")
    return Frame(frame, name, pd.Index(lines))


def _file(path: Path, columns: Columns) -> list[Source]:
    with reading(path):
        with path.open("rb") as file:
            start = file.read(8)
        if start.startswith(b"PAR1"):
            return [Parquet(path)]
        if start.startswith(b"PK\3\4") and _suffix(path) in (".xlsx", ".xlsm"):
            return _sheets(path, columns)
        if start.startswith(b"PK\3\4") or _suffix(path) == ".npz":
            return [Npz(path)]
        if kind := next((x for magic, x in _OTHER_FORMATS.items() if start.startswith(magic)), ""):
            raise UsageError(f"{path} is {kind}. Save its columns as CSV, Parquet, .xlsx or .npz.")

        def contents() -> bytes:
            packed = start.startswith(b"\x1f\x8b")
            return gzip.decompress(path.read_bytes()) if packed else path.read_bytes()

        if _suffix(path) in (*_JSON, ".json"):
            return [_json_lines(str(path), contents())]
        return [Csv(str(path), contents, columns)]


def _files_in(folder: Path) -> list[Path]:
    shown = [
        path
        for path in sorted(folder.rglob("*"), key=lambda path: natural(path.as_posix()))
        if path.is_file() and not any(x[0] in "._~" for x in path.relative_to(folder).parts)
    ]
    logs = [path for path in shown if _suffix(path) in _SUFFIXES]
    if not logs:
        raise UsageError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}.")
    if others := [path.name for path in shown if path not in logs]:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        log.warning("In %s, these are passed over: %s%s.", folder, ", ".join(others[:3]), more)
    return logs


def sources(given: Any, columns: Columns, trust: bool = False) -> list[Source]:
    if isinstance(given, Source):
        return [given]
    if isinstance(given, Mapping):
        return [Arrays("the arrays", given)]
    if is_a(given, "pandas", "DataFrame"):
        return [Frame(given)]
    with reading(given):
        is_minari_id = isinstance(given, str) and given.startswith(minari_files.PREFIX)
        if is_minari_id or is_a(given, "minari", "MinariDataset"):
            return [minari_files.Minari(given, trust)]
        if not isinstance(given, str | os.PathLike):
            raise UsageError(
                "A dataset is a path, minari:ID, a pandas DataFrame or a dict of arrays, not a "
                f"{type(given).__name__}."
            )
        if minari_files.holds_one(path := Path(given).expanduser()):
            return [minari_files.Minari(path, trust)]
    paths = _files_in(path) if path.is_dir() else [path]
    return [source for file in paths for source in _file(file, columns)]
