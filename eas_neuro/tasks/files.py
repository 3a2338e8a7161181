"""Writing predictions, which are NumPy records, as .npy, .csv or .json files."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.files import replacing

_Write = Callable[[NDArray], object]


def spreadsheet_text(text: str) -> str:
    """Text for a CSV cell, with an apostrophe before any that would be run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@contextmanager
def record_writer(
    path: str | PathLike[str], labels: Sequence[str], dtype: np.dtype
) -> Iterator[_Write]:
    """Give a function that appends records to a file. The file appears only if the block ends well.

    Args:
        path: Its ending chooses the format.
        labels: The classes' names. In a text format, a record's `class_id` adds its `class_name`.
        dtype: The records' type.
    """
    path = Path(path)
    writers = {".npy": _npy, ".csv": _csv, ".json": _json}
    if path.suffix.lower() not in writers:
        raise UserError(f"Results are written as .npy, .csv or .json, and {path.name} is none.")
    with replacing(path) as draft, writers[path.suffix.lower()](draft, labels, dtype) as write:
        yield write


@contextmanager
def _npy(path: Path, labels: Sequence[str], dtype: np.dtype) -> Iterator[_Write]:
    def write_header(count: int) -> None:
        # NumPy pads the header so that the count can grow in place.
        header = {"descr": dtype.descr, "fortran_order": False, "shape": (count,)}
        np.lib.format.write_array_header_1_0(file, header)

    with path.open("wb") as file:
        write_header(0)
        start = file.tell()
        yield lambda records: file.write(records.astype(dtype).tobytes())
        count = (file.tell() - start) // dtype.itemsize
        file.seek(0)
        write_header(count)


@contextmanager
def _csv(path: Path, labels: Sequence[str], dtype: np.dtype) -> Iterator[_Write]:
    names = [spreadsheet_text(label) for label in labels]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_columns(dtype))
        yield lambda records: writer.writerows(_rows(records, names))


@contextmanager
def _json(path: Path, labels: Sequence[str], dtype: np.dtype) -> Iterator[_Write]:
    separator = "\n"

    def write(records: NDArray) -> None:
        nonlocal separator
        for row in _rows(records, labels):
            file.write(separator + json.dumps(dict(zip(_columns(dtype), row, strict=True))))
            separator = ",\n"

    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        yield write
        file.write("\n]\n")


def _columns(dtype: np.dtype) -> tuple[str, ...]:
    fields = dtype.names or ()
    return (*fields, "class_name") if "class_id" in fields else fields


def _rows(records: NDArray, names: Sequence[str]) -> Iterator[list[Any]]:
    """Plain values. Each float has the fewest digits that give the same float32."""

    def plain(value: Any) -> Any:
        return float(str(value)) if isinstance(value, np.floating) else value.tolist()

    named = "class_id" in (records.dtype.names or ())
    for record in records:
        yield [*map(plain, record), *([names[record["class_id"]]] if named else ())]
