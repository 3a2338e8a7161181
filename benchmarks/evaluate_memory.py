"""`evaluate`'s peak memory on ten times the windows. Exits with 1 if a target is missed.

Each case is the demo's model in a new process, with every box kept. The target is 1.2 times the
smaller run's peak, plus 100 bytes for each further box. One case has large frames, and one has many
boxes.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from eas_neuro import read_bundle
from eas_neuro.bundle import write_bundle
from eas_neuro.evaluation import evaluate
from eas_neuro.events import BOX, EVENT, Sensor, write_dat
from eas_neuro.runtime.demo import export_demo
from eas_neuro.runtime.models import open_model

RATIO, BYTES_A_BOX = 1.2, 100
LABEL_US, WINDOW_US = 50_000, 200_000
# The sensor, the events between two label times, and the smaller run's recordings and windows each.
CASES = {
    "large frames": (Sensor(1280, 720), 200_000, 1, 6),
    "many boxes": (Sensor(128, 96), 500, 10, 100),
}


def write_split(folder: Path, sensor: Sensor, rate: int, recordings: int, windows: int) -> Path:
    # The labels start once a window is full, so that both runs' windows are alike.
    times = range(WINDOW_US, WINDOW_US + windows * LABEL_US, LABEL_US)
    rng, events = np.random.default_rng(0), np.empty(rate * times[-1] // LABEL_US, EVENT)
    events["t"] = np.linspace(0, times[-1], len(events))
    for field, size in zip("xyp", (*sensor, 2), strict=True):
        events[field] = rng.integers(size, size=len(events))
    labels = [(time, 20, 20, 40, 40, 0, 0, 1) for time in times]
    folder.mkdir()
    for name in range(recordings):
        write_dat(folder / f"{name}_td.dat", events, sensor)
        np.save(folder / f"{name}_bbox.npy", np.array(labels, BOX))
    return folder


def measure(bundle: Path, split: Path) -> list[int]:
    """A new process's peak in bytes, its windows and its boxes."""
    return json.loads(subprocess.check_output([sys.executable, __file__, bundle, split]))


def run_case(bundle: str, split: str) -> None:
    model = open_model(read_bundle(bundle), {"test_conf": 0})
    with tempfile.TemporaryDirectory() as cache:
        result = evaluate(model, split, threads=2, keep=Path(cache))
    boxes = sum(len(each.predictions) for each in result.results)
    print(json.dumps([peak_bytes(), result.windows, boxes]))


def peak_bytes() -> int:
    """From Linux's own count, since getrusage's includes the parent's memory at the fork."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])


def main() -> None:
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        write_bundle(export_demo(), bundle := Path(scratch, "demo.eas.h5"))
        # Compiling the kernels would raise the first run's peak.
        measure(bundle, write_split(Path(scratch, "warm-up"), Sensor(128, 96), 500, 1, 6))
        for name, (sensor, rate, recordings, windows) in CASES.items():
            (low, few, few_boxes), (high, many, many_boxes) = (
                measure(
                    bundle, write_split(Path(scratch, f"{name} {n}"), sensor, rate, recordings, n)
                )
                for n in (windows, 10 * windows)
            )
            allowed = RATIO * low + BYTES_A_BOX * (many_boxes - few_boxes)
            missed |= high > allowed
            print(
                f"{name}: {low / 1e6:.0f} MB for {few:,} windows and {few_boxes:,} boxes, "
                f"{high / 1e6:.0f} MB for {many:,} and {many_boxes:,}. That is {high / low:.2f} "
                f"times, and the target is at most {allowed / low:.2f}."
            )
    sys.exit(missed)


if __name__ == "__main__":
    run_case(*sys.argv[1:]) if sys.argv[1:] else main()
