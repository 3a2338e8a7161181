"""NumPy's .npy and .npz files. Nothing in them is unpickled."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import EllipsisType
from typing import IO

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.formats.reader import decoding
from eas_neuro.events.formats.tables import Arrays, TableReader


class NumpyReader(TableReader):
    """Finds the events among the arrays of a NumPy file."""

    format = "NumPy"

    def _inspect(self) -> None:
        super()._inspect()
        self.seeks = self.path.suffix.lower() == ".npy"

    @contextmanager
    def _open(self) -> Iterator[Arrays]:
        with _open_arrays(self.path) as arrays:
            yield arrays


def load_array(path: Path, name: str = "") -> NDArray:
    """A whole .npy file, or the array `name` of an .npz file."""
    with decoding("NumPy"), _open_arrays(path) as arrays:
        if name not in arrays:
            raise UserError(f"It has no array named {name}.")
        return arrays[name][...]


@contextmanager
def _open_arrays(path: Path) -> Iterator[dict[str, "_StoredArray"]]:
    with ExitStack() as stack:
        if path.suffix.lower() == ".npy":
            yield {"": _StoredArray(lambda: stack.enter_context(path.open("rb")))}
            return
        archive = stack.enter_context(zipfile.ZipFile(path))

        def member(name: str) -> _StoredArray:
            return _StoredArray(lambda: stack.enter_context(archive.open(name)))

        yield {n.removesuffix(".npy"): member(n) for n in archive.namelist() if n.endswith(".npy")}


class _StoredArray:
    """An array whose rows are read on demand, which np.load cannot do in an archive.

    One of shape 4 x N is presented as N x 4.
    """

    def __init__(self, open_file: Callable[[], IO[bytes]]) -> None:
        # A file for each column, since seeking back in an archive unpacks it from its start.
        self._file = cache(lambda column: open_file())
        file, npy = self._file(0), np.lib.format
        old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(file)
        self._offset = file.tell()
        if len(self.shape) == 2 and self.shape[0] == 4 and self.shape[1] not in (1, 4):
            self.shape, self._by_column = self.shape[::-1], not self._by_column

    def __getitem__(self, rows: slice | EllipsisType) -> NDArray:
        if not self.shape:
            return self._read(0, 0, 1).reshape(())
        start, stop, _ = (rows if isinstance(rows, slice) else slice(None)).indices(self.shape[0])
        width = math.prod(self.shape[1:])
        if self._by_column and self.shape[1:] == (4,):
            columns = (self._read(c, c * self.shape[0] + start, stop - start) for c in range(width))
            return np.stack(list(columns), axis=1)
        return self._read(0, start * width, (stop - start) * width).reshape(-1, *self.shape[1:])

    def _read(self, column: int, start: int, count: int) -> NDArray:
        if self.dtype.hasobject:
            raise UserError("It holds Python objects, which are not loaded. Save plain arrays.")
        file, size = self._file(column), self.dtype.itemsize
        file.seek(self._offset + start * size)
        stored = file.read(count * size)
        if len(stored) != count * size:
            raise UserError("It is cut short: an array is smaller than its header says.")
        return np.frombuffer(stored, self.dtype)
