"""Named arrays in one HDF5 file, with a version and a checksum, and nothing from outside it."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.files import replacing
from eas_neuro.limits import MAX_BUNDLE_BYTES

FORMAT = b"eas-neuro bundle"
FORMAT_VERSION = 3
# What h5py raises, according to where in the file the damage lies.
HDF5_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError)


def checksum(arrays: Mapping[str, NDArray]) -> str:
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
        with h5py.File(path, "r") as file:
            return "format_version" in file.attrs and bool(file.attrs["format"] == FORMAT)
    except HDF5_ERRORS:
        return False


def write_arrays(arrays: Mapping[str, NDArray], path: Path) -> None:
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
    """The format version, and the arrays."""
    if not path.is_file():
        raise UserError(f"There is no bundle file {path}.")
    with path.open("rb") as stream:
        if (size := path.stat().st_size) > MAX_BUNDLE_BYTES:
            raise UserError(
                f"{path} has {size:,} bytes. A bundle has at most {MAX_BUNDLE_BYTES:,}."
            )
        try:
            with h5py.File(stream, "r") as file:
                version = _version(file, path)
                datasets = own_datasets(file, path)
                for name, dataset in datasets.items():
                    if dataset.chunks or dataset.dtype.kind not in "iuf":
                        raise UserError(f"{path} does not store {name} as plain numbers.")
                if sum(dataset.nbytes for dataset in datasets.values()) > size:
                    raise UserError(f"{path} claims more data than it holds.")
                arrays = {name: np.asarray(dataset[()]) for name, dataset in datasets.items()}
                intact = checksum(arrays).encode() == file.attrs["sha256"]
        except (*HDF5_ERRORS, OverflowError) as error:
            raise UserError(f"{path} is cut short, damaged, or not a bundle: {error}") from error
    if not intact:
        raise UserError(
            f"{path} is damaged: its contents do not match its checksum. Export it again."
        )
    return version, arrays


def _version(file: h5py.File, path: Path) -> int:
    if file.attrs.get("format") not in (FORMAT, FORMAT.decode()):
        raise UserError(f"{path} is an HDF5 file, but not a bundle. `eas-neuro export` makes one.")
    if not 1 <= (version := int(file.attrs["format_version"])) <= FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this eas-neuro reads up to "
            f"{FORMAT_VERSION}. A newer format needs a newer eas-neuro."
        )
    return version


def own_datasets(file: h5py.File, path: Path) -> dict[str, h5py.Dataset]:
    """Every dataset of an untrusted file, once it is known that reading opens no other file."""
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
