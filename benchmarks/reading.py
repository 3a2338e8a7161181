"""How fast recordings are read and binned on one core, and whether memory grows with their length.

    python benchmarks/reading.py [NAME...]

The time covers opening the file, the checking pass, cutting 200 ms windows every 50 ms, binning
each and fitting it to 256x320. Memory is the most that Python and NumPy held at once, for that
file and for one a fifth as long. The exit code is 1 if a target is missed.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events import EVENT, InputSpec, Sensor, open_recording, write_dat

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import event_files as files

# Every format can hold this sensor.
SENSOR, SETTINGS = Sensor(240, 180), InputSpec(input_size=(256, 320))
SECONDS, EVENTS_A_SECOND = 1, 4_000_000
BINARY_TARGET, TEXT_TARGET, TARGET_GROWTH = 25, 8, 1.2
Writer = Callable[[Path, NDArray], object]


def scene(seconds: float) -> NDArray:
    """Events at random pixels, which is the worst case for the caches and for compression."""
    rng, events = np.random.default_rng(0), np.empty(int(seconds * EVENTS_A_SECOND), EVENT)
    events["t"] = np.linspace(0, seconds * 1e6, len(events), endpoint=False)
    for field, values in zip("xyp", (*SENSOR, 2), strict=True):
        events[field] = rng.integers(0, values, len(events), dtype=np.uint16)
    return events


def milliseconds(events: NDArray) -> int:
    """Drivers send about a packet for each."""
    return len(events) * 1000 // EVENTS_A_SECOND


def as_bytes(encode: Callable[[NDArray], bytes]) -> Writer:
    return lambda path, events: path.write_bytes(encode(events))


def as_bag(encoding: str | None) -> Writer:
    return lambda path, e: files.write_bag(path, e, encoding, None, milliseconds(e), SENSOR)


with_faery = partial(files.write_with_faery, sensor=SENSOR)
WRITERS: dict[str, Writer] = {
    "events.dat": lambda path, events: write_dat(path, events, SENSOR),
    "evt2.raw": partial(with_faery, version="evt2"),
    "evt21.raw": as_bytes(partial(files.evt21_bytes, sensor=SENSOR)),
    "evt3.raw": partial(with_faery, version="evt3"),
    "jaer.aedat": as_bytes(files.aedat2_bytes),
    "caer.aedat": as_bytes(
        lambda e: files.aedat3_bytes(e, chip="DAVIS240C", packets=milliseconds(e))
    ),
    "events.aedat4": with_faery,
    "events.es": with_faery,
    "events.bin": as_bytes(files.atis_bytes),
    "evt3.bag": as_bag("evt3"),
    "dvs_msgs.bag": as_bag(None),
    "mono.mcap": as_bag("mono"),
    "dvs_msgs.db3": as_bag(None),
    "ecf.hdf5": partial(files.write_metavision, packing=2, length=16384, sensor=SENSOR),
    "dsec.h5": files.write_dsec,
    "events.npy": np.save,
    "events.npz": lambda path, events: np.savez(path, **{name: events[name] for name in "txyp"}),
    "events.csv": with_faery,
    "seconds.txt": lambda path, e: path.write_text(files.text(e, "{s:.9f} {x} {y} {p}", "")),
}


def read_and_bin(path: Path, settings: InputSpec = SETTINGS, every_ms: int = 50) -> float:
    start = time.process_time()
    for frame in open_recording(path).frames(settings, every_ms):
        frame.bins()
    return time.process_time() - start


def peak_megabytes(path: Path) -> float:
    tracemalloc.start()
    # Short windows, so that even the short file is many of them long.
    read_and_bin(path, SETTINGS.model_copy(update={"window": -5}), every_ms=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    met = True
    print(f"{'':14} {'Mev/s':>6} {'target':>6} {'MB':>6} {'growth':>6}")
    for name in sys.argv[1:] or WRITERS:
        peaks = []
        for seconds in (SECONDS / 5, SECONDS):
            with TemporaryDirectory() as folder:
                WRITERS[name](path := Path(folder) / name, events := scene(seconds))
                rate = len(events) / min(read_and_bin(path) for _ in range(3)) / 1e6
                peaks.append(peak_megabytes(path))
        target = TEXT_TARGET if name.endswith((".csv", ".txt")) else BINARY_TARGET
        growth = peaks[1] / peaks[0]
        print(f"{name:14} {rate:6.1f} {target:6} {peaks[1]:6.0f} {growth:6.2f}", flush=True)
        met &= rate >= target and growth <= TARGET_GROWTH
    sys.exit(not met)


if __name__ == "__main__":
    main()
