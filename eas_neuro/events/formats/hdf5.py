"""HDF5 files of events, DSEC's among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from posixpath import join
from typing import Any

import numpy as np

from eas_neuro.events.formats.tables import Arrays, TableReader


def open_hdf5(path: Path) -> Any:
    import h5py
    import hdf5plugin  # noqa: F401 - importing it registers Blosc

    # Locks fail on some read-only and network disks.
    return h5py.File(path, "r", locking=False)


class Hdf5Reader(TableReader):
    format = "HDF5"

    @contextmanager
    def _open(self) -> Iterator[Arrays]:
        import h5py

        arrays: dict[str, Any] = {}

        def collect(path: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset):
                # One that was never written would read as zeros, however long it claims to be.
                if item.id.get_storage_size() or not item.size:
                    arrays[path] = item
            else:
                for name in {"width", "height", "t_offset"} & item.attrs.keys():
                    arrays[join(path, name)] = np.asarray(item.attrs[name])

        with open_hdf5(self.path) as file:
            collect("", file)
            # This follows no link to another file.
            file.visititems(collect)
            yield arrays
