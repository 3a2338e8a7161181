"""How fast recordings are read and binned on one core, and whether memory grows with their length.

    python benchmarks/reading.py

The time covers opening the file, the checking pass, cutting 200 ms windows every 50 ms, binning
each and fitting it to 256x320. The exit code is 1 if a target is missed.
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events import EVENT, Sensor, open_recording, write_dat
from eas_neuro.settings import Settings

SENSOR, SETTINGS = Sensor(304, 240), Settings(input_size=(256, 320))
TARGET_RATE, TARGET_GROWTH = 20_000_000, 1.1
# Text is parsed twice, so it is timed for the record and has no target.
TEXT_EVENTS = 1_000_000


def scene(count: int, seconds: float) -> NDArray:
    """Events at random pixels, which is the worst case for the caches."""
    rng, events = np.random.default_rng(0), np.empty(count, EVENT)
    events["t"] = np.linspace(0, seconds * 1e6, count, endpoint=False)
    for field, values in zip("xyp", (*SENSOR, 2), strict=True):
        events[field] = rng.integers(0, values, count, dtype=np.uint16)
    return events


def write_with_faery(path: Path, events: NDArray) -> None:
    import faery

    stream = faery.events_stream_from_array(events.view(faery.EVENTS_DTYPE), SENSOR)
    stream.to_file(path, version=path.stem if path.suffix == ".raw" else None)


def write_dsec(path: Path, events: NDArray) -> None:
    import h5py
    import hdf5plugin

    with h5py.File(path, "w") as file:
        for field in "txyp":
            values = events[field].astype("u4") if field == "t" else events[field]
            blosc = hdf5plugin.Blosc(cname="zstd", clevel=1)
            file.create_dataset(f"events/{field}", data=values, chunks=(1 << 16,), **blosc)


WRITERS: dict[str, Callable[[Path, NDArray], None]] = {
    "events.dat": lambda path, events: write_dat(path, events, SENSOR),
    "evt2.raw": write_with_faery,
    "evt3.raw": write_with_faery,
    "events.aedat4": write_with_faery,
    "events.es": write_with_faery,
    "events.h5": write_dsec,
    "events.npy": np.save,
    "events.csv": write_with_faery,
}


def read_and_bin(path: Path) -> float:
    start = time.perf_counter()
    for frame in open_recording(path, time_unit="us").frames(SETTINGS, 50):
        frame.bins()
    return time.perf_counter() - start


def write_long(path: Path, seconds: int) -> None:
    write_dat(path, scene(100_000 * seconds, seconds), SENSOR)


def peak_megabytes(path: Path) -> float:
    read_and_bin(path)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    met = True
    with TemporaryDirectory() as name:
        # First, and each step in a new process, because a child starts with its parent's peak.
        peaks = []
        for seconds in (1, 60, 600):
            path = Path(name) / "long.dat"
            for step, *arguments in ((write_long, path, seconds), (peak_megabytes, path)):
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    peak = pool.submit(step, *arguments).result()
            peaks.append(peak)
        _, short, long = peaks  # The first run may compile the kernels.
        print(
            f"Peak memory: {short:.0f} MB for 60 s, {long:.0f} MB for 600 s ({long / short:.2f}x)"
        )
        met &= long <= TARGET_GROWTH * short

        print(f"Million events a second, read and binned (target {TARGET_RATE // 10**6}):")
        events = scene(TARGET_RATE, 1)
        for file, write in WRITERS.items():
            path = Path(name) / file
            text = path.suffix == ".csv"
            write(path, some := events[:TEXT_EVENTS] if text else events)
            rate = len(some) / min(read_and_bin(path) for _ in range(3))
            print(f"  {file:14} {rate / 1e6:6.1f}{'  (no target)' if text else ''}")
            met &= text or rate >= TARGET_RATE
            path.unlink()
    sys.exit(not met)


if __name__ == "__main__":
    main()
