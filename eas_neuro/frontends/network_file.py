"""What the NIR and netx importers share: reading an untrusted HDF5 file, and what it leaves out."""

import hashlib
import io
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from eas_neuro.bundle.container import HDF5_ERRORS, own_datasets
from eas_neuro.errors import GraphError, UserError
from eas_neuro.events import InputSpec
from eas_neuro.frontends.imported import SETTING_NAMES, read_input
from eas_neuro.graph.geometry import Pair
from eas_neuro.limits import MAX_BUNDLE_BYTES
from eas_neuro.settings import canonical

# Any other filter would make HDF5 look for a plugin.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_SZIP,
}


@dataclass(frozen=True)
class NetworkFile:
    """`tree` has a dictionary for each group. `given` are the user's settings."""

    path: Path
    sha256: str
    tree: dict[str, Any]
    attributes: dict[str, Any]
    given: dict[str, Any]

    def settings(self, **stated: Any) -> tuple[int, InputSpec]:
        """T and the input specification, from the user's settings or else the file's."""
        stated = {name: value for name, value in stated.items() if value is not None}
        if "T" not in self.given | stated:
            raise self.missing("how many time steps a window has", "T=N")
        return read_input({"--set": self.overrides, self.path.name: stated})

    @property
    def overrides(self) -> dict[str, Any]:
        """Those of the user's settings that a bundle keeps."""
        return {name: value for name, value in self.given.items() if name not in _READING}

    def missing(self, what: str, assignment: str, advice: str = "") -> UserError:
        assignments = [*(f"{name}={value}" for name, value in self.given.items()), assignment]
        words = [word for each in assignments for word in ("--set", each)]
        command = shlex.join(["eas-neuro", "export", str(self.path), *words])
        return UserError(f"{self.path} does not state {what}.{advice} Run: {command}")


# These say how to read a NIR file's neurons.
_READING = ("dt", "reset")


def read_network(path: Path, settings: Mapping[str, Any] | None, *known: str) -> NetworkFile:
    """`known` names the settings that this format takes, besides a bundle's."""
    given = canonical(settings or {}, [*SETTING_NAMES, *known, *_READING])
    if unread := given.keys() & set(_READING) - set(known):
        raise UserError(f"{path} states its neurons in full, so it takes no {unread.pop()}.")
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    _check_size(path, path.stat().st_size)
    data, tree = path.read_bytes(), dict[str, Any]()
    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            datasets = own_datasets(file, path)
            _check_size(path, sum(dataset.nbytes for dataset in datasets.values()))
            for name, dataset in datasets.items():
                *groups, key = name.split("/")
                branch = tree
                for group in groups:
                    branch = branch.setdefault(group, {})
                branch[key] = _value(dataset, path)
            attributes = dict(file.attrs)
    except (*HDF5_ERRORS, OverflowError) as error:
        raise UserError(f"{path} is cut short, damaged, or not an HDF5 file: {error}") from error
    return NetworkFile(path, hashlib.sha256(data).hexdigest(), tree, attributes, given)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Blame `what` for an entry that is missing, or is of the wrong type or shape."""
    try:
        yield
    except KeyError as error:
        raise GraphError(f"{what} has no {error}.") from error
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        IndexError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise GraphError(f"{what} is malformed: {error}") from error


def whole(values: Any) -> NDArray[np.int64]:
    numbers = np.asarray(values, np.float64)
    if not ((np.abs(numbers) < 2**31) & (numbers == np.rint(numbers))).all():
        raise ValueError("it has other numbers where 32-bit integers belong.")
    return numbers.astype(np.int64)


def pair(value: Any) -> Pair:
    rows, columns = np.broadcast_to(whole(value), 2).tolist()
    return rows, columns


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BUNDLE_BYTES:
        raise UserError(f"{path} holds {size:,} bytes, and the limit is {MAX_BUNDLE_BYTES:,}.")


def _value(dataset: h5py.Dataset, path: Path) -> Any:
    properties = dataset.id.get_create_plist()
    filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
    if not filters <= _BUILT_IN_FILTERS:
        raise UserError(f"{path} compresses {dataset.name} with a plugin. Save it with gzip.")
    if h5py.check_string_dtype(dataset.dtype):
        return dataset.asstr("utf-8")[()]
    if dataset.dtype.kind not in "biuf":
        raise UserError(f"{path} does not store {dataset.name} as numbers or text.")
    return dataset[()]
