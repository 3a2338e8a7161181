"""What the NIR and netx importers share: reading an untrusted HDF5 file, and what it leaves out."""

import hashlib
import io
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from eas_neuro.bundle.container import HDF5_ERRORS, own_datasets
from eas_neuro.errors import GraphError, UserError
from eas_neuro.events import InputSpec
from eas_neuro.file_kinds import CHECKPOINT, NETX_FILE, NIR_FILE, file_kind
from eas_neuro.frontends.imported import SETTING_NAMES, read_input
from eas_neuro.graph.geometry import Pair
from eas_neuro.hdf5_guard import check_hdf5
from eas_neuro.limits import MAX_BUNDLE_BYTES
from eas_neuro.settings import canonical, display, parse_assignments

_ENDINGS = {NIR_FILE: ".nir", NETX_FILE: ".net", CHECKPOINT: ".pth"}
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
    """A NIR or netx file that has been read, with the user's settings for it.

    Attributes:
        tree: Its contents, with a dictionary for each HDF5 group.
        attributes: The attributes of its root.
        given: The user's settings.
        stated: The settings that the file itself states, which the user's overrule.
    """

    path: Path
    sha256: str
    tree: dict[str, Any]
    attributes: dict[str, Any]
    given: dict[str, Any]
    stated: dict[str, Any] = field(default_factory=dict)

    def stating(self, **values: Any) -> "NetworkFile":
        """Add to the settings that the file states. None stands for one that it leaves out."""
        return replace(
            self, stated=self.stated | {k: x for k, x in values.items() if x is not None}
        )

    def settings(self) -> tuple[int, InputSpec]:
        """Give `T` and the input specification, from the user's settings or else the file's."""
        if "T" not in self.given | self.stated:
            raise self.missing("how many time steps a window has", "T=N")
        return read_input({"--set": self.overrides, self.path.name: self.stated})

    @property
    def overrides(self) -> dict[str, Any]:
        """Those of the user's settings that a bundle keeps."""
        return {name: value for name, value in self.given.items() if name in SETTING_NAMES}

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        """Give the user's value of a setting that is one of a few words, if there is one."""
        if name not in self.given:
            return None
        if (word := str(self.given[name]).lower()) not in choices:
            raise UserError(f"{name} is one of {', '.join(choices)}, not {self.given[name]}.")
        return word

    def command(self, assignments: str) -> str:
        """The command that exports the file with these settings too, such as "T=N dt=1"."""
        values = {name: display(value) for name, value in self.given.items()}
        if "T" not in values | self.stated:
            values["T"] = "N"
        values |= parse_assignments(assignments.split())
        words = [word for name, value in values.items() for word in ("--set", f"{name}={value}")]
        return shlex.join(["eas-neuro", "export", str(self.path), *words])

    def missing(self, what: str, assignments: str) -> UserError:
        """The error for something that the file leaves out, with the command that gives it."""
        return UserError(f"{self.path} does not state {what}. Run: {self.command(assignments)}")

    def choose(self, problem: str, choices: Mapping[str, str]) -> UserError:
        """The error that asks the user to choose. `choices` has the settings for each case."""
        steps = "" if "T" in self.given | self.stated else ", with N as the steps in a window"
        lines = (f"  # {case}\n  {self.command(settings)}" for case, settings in choices.items())
        return UserError("\n".join([f"{problem} Run the command that fits{steps}:", *lines]))


def read_network(
    path: Path, kind: str, settings: Mapping[str, Any] | None, known: Iterable[str]
) -> NetworkFile:
    """Read a network file whole, without running code or opening any other file.

    Args:
        path: The file.
        kind: What it should be: `NIR_FILE` or `NETX_FILE`.
        settings: The user's settings.
        known: The settings that this format takes, besides those of any imported network.

    Raises:
        UserError: The file is missing, damaged, too large or of another kind, or a setting is
            unknown.
    """
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    check_hdf5(path)
    if (found := file_kind(path)) not in (kind, None):
        advice = f" End its name in {_ENDINGS[found]}." if found in _ENDINGS else ""
        raise UserError(f"{path} is {found}, not {kind}.{advice}")
    given = canonical(settings or {}, [*SETTING_NAMES, *known])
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
    if not found:
        raise UserError(f"{path} is an HDF5 file, but not {kind}.")
    return NetworkFile(path, hashlib.sha256(data).hexdigest(), tree, attributes, given)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn a missing or malformed entry into an error that names `what` was being read."""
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
    """Read numbers of any type that must be 32-bit integers."""
    numbers = np.asarray(values, np.float64)
    if not ((np.abs(numbers) < 2**31) & (numbers == np.rint(numbers))).all():
        raise ValueError("it has other numbers where 32-bit integers belong.")
    return numbers.astype(np.int64)


def pair(value: Any) -> Pair:
    """Read a size for rows and columns, which may be one number for both."""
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
