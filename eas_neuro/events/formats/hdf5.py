"""HDF5 files of events, as Metavision, DSEC, MVSEC, M3ED and RVT write them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from posixpath import join
from typing import Any

import numpy as np

from eas_neuro.errors import UserError
from eas_neuro.events.formats.ecf import ECF_FILTER, EcfArray
from eas_neuro.events.formats.other_files import refuse_hdf5_model
from eas_neuro.events.formats.tables import FACTS, Arrays, TableReader


def open_hdf5(path: Path) -> Any:
    """Open an HDF5 file for reading, with the common compression filters available."""
    import h5py
    import hdf5plugin  # noqa: F401 - importing it registers Blosc

    from eas_neuro.hdf5_guard import check_hdf5

    check_hdf5(path)
    # Locks fail on some read-only and network disks.
    return h5py.File(path, "r", locking=False)


class Hdf5Reader(TableReader):
    """Finds the events among an HDF5 file's data sets, wherever they are."""

    format = "HDF5"
    seeks = True

    @contextmanager
    def _open(self) -> Iterator[Arrays]:
        import h5py

        arrays: dict[str, Any] = {}

        def collect(path: str, item: Any) -> None:
            # A data set that was never written would read as zeros, however long it claims to be.
            if isinstance(item, h5py.Dataset) and (item.id.get_storage_size() or not item.size):
                filters = _filters(item)
                packed = ECF_FILTER in filters
                arrays[path] = EcfArray(item, filters.index(ECF_FILTER)) if packed else item
            for name in FACTS & item.attrs.keys():
                arrays[join(path, name)] = np.asarray(item.attrs[name])

        with open_hdf5(self.path) as file:
            refuse_hdf5_model(file)
            collect("", file)
            # This follows no link to another file.
            file.visititems(collect)
            yield arrays

    def _check_readable(self, array: Any) -> None:
        import h5py

        for code in _filters(array) if isinstance(array, h5py.Dataset) else ():
            if not h5py.h5z.filter_avail(code):
                raise UserError(
                    f"Its events are compressed with HDF5 filter {code}, which is not installed. "
                    "Put that plugin on HDF5_PLUGIN_PATH, or save them uncompressed."
                )


def _filters(dataset: Any) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
