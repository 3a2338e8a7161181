"""Reads and writes a bundle's file: named arrays in HDF5, with a version and a checksum."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.file_kinds import BUNDLE, file_kind
from eas_neuro.files import replacing
from eas_neuro.hdf5_guard import check_hdf5
from eas_neuro.limits import MAX_BUNDLE_BYTES

FORMAT = b"eas-neuro bundle"
FORMAT_VERSION = 3
# What h5py raises, according to where in the file the damage lies.
HDF5_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, SystemError)
# How a file starts if its structure has checksums, as that of every bundle has.
_CHECKSUMMED = b"\x89HDF\r\n\x1a\n\x03"


def checksum(arrays: Mapping[str, NDArray]) -> str:
    """The SHA-256 of the arrays' names, types, shapes and contents."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(f"{name}\0{arrays[name].dtype.str}\0{list(arrays[name].shape)}\0".encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def is_bundle(path: Path) -> bool:
    """Whether a file is meant as a bundle, even a damaged one. Recordings come as HDF5 too."""
    if path.name.lower().endswith(".eas.h5"):
        return True
    try:
        with _opened(path) as file:
            return "format_version" in file.attrs and bool(file.attrs["format"] == FORMAT)
    except (*HDF5_ERRORS, UserError):
        return False


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Open a file to read its attributes and numbers, without the risk of a hang.

    A healthy bundle is spared the slower check: its checksums cover all that is read of it.
    """
    if not path.is_file():
        raise UserError(f"There is no bundle file {path}.")
    with path.open("rb") as stream:
        if stream.read(len(_CHECKSUMMED)) != _CHECKSUMMED:
            check_hdf5(path)
        with h5py.File(stream, "r") as file:
            if any(file.attrs.get_id(name).dtype.hasobject for name in file.attrs):
                check_hdf5(path)
            yield file


def write_arrays(arrays: Mapping[str, NDArray], path: Path) -> None:
    """Write a bundle's file, which replaces `path` only once it is whole."""
    # Built in memory, because HDF5 does not recover from a write that fails.
    image = io.BytesIO()
    # HDF5 1.10 has checksums on its metadata, though not on variable-length text.
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["sha256"] = np.bytes_(checksum(arrays))
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)
    with replacing(path) as draft:
        draft.write_bytes(image.getbuffer())


def read_arrays(path: Path) -> tuple[int, dict[str, NDArray]]:
    """Read a bundle's file, and give its format version and its arrays.

    Raises:
        UserError: The file is missing, damaged, too new, or of another kind.
    """
    try:
        with _opened(path) as file:
            version = _version(file, path)
            if (size := path.stat().st_size) > MAX_BUNDLE_BYTES:
                raise UserError(
                    f"{path} has {size:,} bytes. A bundle has at most {MAX_BUNDLE_BYTES:,}."
                )
            datasets = own_datasets(file, path)
            for name, dataset in datasets.items():
                if dataset.chunks or dataset.dtype.kind not in "iuf":
                    raise UserError(f"{path} does not store {name} as plain numbers.")
            if sum(dataset.nbytes for dataset in datasets.values()) > size:
                raise UserError(f"{path} claims more data than it holds.")
            arrays = {name: np.asarray(dataset[()]) for name, dataset in datasets.items()}
            intact = checksum(arrays).encode() == file.attrs["sha256"]
    except PermissionError:
        raise
    except (*HDF5_ERRORS, OverflowError) as error:
        _refuse_other_kind(path)
        raise UserError(f"{path} is cut short, damaged, or not a bundle: {error}") from error
    if not intact:
        raise UserError(
            f"{path} is damaged: its contents do not match its checksum. Export it again."
        )
    return version, arrays


def _refuse_other_kind(path: Path) -> None:
    if (kind := file_kind(path)) not in (None, BUNDLE):
        raise UserError(f"{path} is {kind}, not a bundle. `eas-neuro export` makes one of a model.")


def _version(file: h5py.File, path: Path) -> int:
    if file.attrs.get("format") not in (FORMAT, FORMAT.decode()):
        _refuse_other_kind(path)
        raise UserError(f"{path} is an HDF5 file, but not a bundle. `eas-neuro export` makes one.")
    if not 1 <= (version := int(file.attrs["format_version"])) <= FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this eas-neuro reads up to "
            f"{FORMAT_VERSION}. A newer format needs a newer eas-neuro."
        )
    return version


def own_datasets(file: h5py.File, path: Path) -> dict[str, h5py.Dataset]:
    """List the datasets of an untrusted file, and refuse any that lies in another file."""
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise UserError(f"{path} has a link at {name}. It may not point to outside files.")
    datasets = {name: file[name] for name in links if isinstance(file[name], h5py.Dataset)}
    for name, dataset in datasets.items():
        if dataset.is_virtual or dataset.external:
            raise UserError(f"{path} keeps {name} in an outside file, which it may not.")
    return datasets
