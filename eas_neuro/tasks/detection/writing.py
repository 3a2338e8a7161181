"""Boxes in files that other tools read."""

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
from eas_neuro.events import BOX
from eas_neuro.files import replacing

Write = Callable[[NDArray], object]

_COLUMNS = (*(BOX.names or ()), "class_name")


def spreadsheet_text(text: str) -> str:
    """Text for a CSV cell, with an apostrophe before any that would be run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@contextmanager
def box_writer(path: str | PathLike[str], labels: Sequence[str]) -> Iterator[Write]:
    """Give a function that appends boxes. The file appears only if the block ends well."""
    path = Path(path)
    writers = {".npy": _npy, ".csv": _csv, ".json": _json}
    if path.suffix.lower() not in writers:
        raise UserError(f"Boxes are written as .npy, .csv or .json, and {path.name} is none.")
    with replacing(path) as draft, writers[path.suffix.lower()](draft, labels) as write:
        yield write


@contextmanager
def _npy(path: Path, labels: Sequence[str]) -> Iterator[Write]:
    def write_header(count: int) -> None:
        # NumPy pads the header so that the count can grow in place.
        header = {"descr": BOX.descr, "fortran_order": False, "shape": (count,)}
        np.lib.format.write_array_header_1_0(file, header)

    with path.open("wb") as file:
        write_header(0)
        start = file.tell()
        yield lambda boxes: file.write(boxes.astype(BOX).tobytes())
        count = (file.tell() - start) // BOX.itemsize
        file.seek(0)
        write_header(count)


@contextmanager
def _csv(path: Path, labels: Sequence[str]) -> Iterator[Write]:
    names = [spreadsheet_text(label) for label in labels]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        yield lambda boxes: writer.writerows(_rows(boxes, names))


@contextmanager
def _json(path: Path, labels: Sequence[str]) -> Iterator[Write]:
    separator = "\n"

    def write(boxes: NDArray) -> None:
        nonlocal separator
        for row in _rows(boxes, labels):
            file.write(separator + json.dumps(dict(zip(_COLUMNS, row, strict=True))))
            separator = ",\n"

    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        yield write
        file.write("\n]\n")


def _rows(boxes: NDArray, names: Sequence[str]) -> Iterator[list[Any]]:
    """Each float has the fewest digits that give the same float32."""
    for box in boxes:
        values = [float(str(v)) if isinstance(v, np.floating) else int(v) for v in box]
        yield [*values, names[box["class_id"]]]
