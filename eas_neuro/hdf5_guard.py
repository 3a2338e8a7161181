"""Keeps a damaged HDF5 file from hanging or crashing the process that opens it.

Most HDF5 files have no checksums on their structure. One wrong byte can then send the HDF5 library
into an endless loop, which Python cannot interrupt, or crash it. So a helper process walks through
each file first. The helper is kept for the next file, since a data set may have thousands.
"""

import atexit
import os
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import h5py

from eas_neuro.errors import UserError

# The processor time that one object may take, so that a slow disk or a busy machine is no fault.
# A large file gets more, for the index of its chunks.
_SECONDS, _BYTES_A_SECOND = 1, 10**9
_MOST_TEXTS = 100_000
_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as guard; guard._serve()"

# By the id of the process that started them, so that a forked child starts its own.
_idle = defaultdict[int, list[subprocess.Popen]](list)


def check_hdf5(path: Path) -> None:
    """Refuse an HDF5 file whose structure the HDF5 library cannot get through.

    Call it before opening a file that a user gave. It does nothing for other kinds of file, or for
    damage that h5py reports with an exception. A file is walked once, unless it changes.

    Raises:
        UserError: Reading the file would hang or crash.
    """
    if not (path.is_file() and h5py.is_hdf5(path)):
        return
    status = path.stat()
    if fault := _fault(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns):
        raise UserError(f"{path} is damaged: {fault}. Copy or write it again.")


@cache
def _fault(path: Path, *version: int) -> str | None:
    """What goes wrong in a helper that walks through this version of the file."""
    helper = _take_helper()
    assert helper.stdin and helper.stdout
    try:
        helper.stdin.write(os.fsencode(path).hex().encode() + b"\n")
        answered = helper.stdout.read(1)
    except BaseException:
        _stop(helper)
        raise
    if answered:
        _idle[os.getpid()].append(helper)
        return None
    helper.communicate()
    if helper.returncode >= 0:  # It ended by itself, which says nothing about the file.
        return None
    spun = helper.returncode == -signal.SIGPROF
    return "reading it never ends" if spun else "reading it crashes the HDF5 library"


def _take_helper() -> subprocess.Popen:
    with suppress(IndexError):
        while (helper := _idle[os.getpid()].pop()).poll() is not None:
            helper.communicate()
        return helper
    # In a session of its own, it is out of reach of Ctrl-C, which is the caller's to handle.
    return subprocess.Popen(
        [sys.executable, "-c", _START, *map(str, sys.path)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        env=os.environ | {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"},
    )


def _stop(helper: subprocess.Popen) -> None:
    with helper:
        helper.kill()


@atexit.register
def _stop_helpers() -> None:
    for helper in _idle.pop(os.getpid(), ()):
        _stop(helper)


def _serve() -> None:
    """The helper's loop, which answers each path with one byte."""
    for line in sys.stdin:
        with suppress(Exception):  # The caller will meet the same error, and can explain it.
            _walk(Path(os.fsdecode(bytes.fromhex(line))))
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(sys.stdout.fileno(), b".")


def _walk(path: Path) -> None:
    """Read all of a file's structure and text. This opens no other file, and loads no plugin."""
    seconds = _SECONDS + path.stat().st_size / _BYTES_A_SECOND

    def visit(name: str) -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        with suppress(Exception):
            _read_object(file[name])

    signal.setitimer(signal.ITIMER_PROF, seconds)
    with h5py.File(path, "r", locking=False) as file:
        visit("/")
        file.visit(visit)


def _read_object(item: h5py.HLObject) -> None:
    for name in item.attrs:
        with suppress(Exception):
            item.attrs[name]
    if isinstance(item, h5py.Dataset) and not (item.is_virtual or item.external):
        stored = item.id.get_storage_size()  # It walks the index of the chunks.
        # Text lies in a heap of its own. A longer list than this is data that no reader takes.
        if stored and item.dtype.hasobject and item.size <= _MOST_TEXTS:
            item[()]
