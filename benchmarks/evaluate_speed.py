"""What `evaluate` adds to a classifier's own time, and how it grows with the number of files.

    python benchmarks/evaluate_speed.py BUNDLE SPLIT

SPLIT has a folder for each class, as N-CARS' `n-cars_test` does. The floor is the time to read the
files' bytes and to run the network on ready arrays. All times are CPU time on one thread. The
contenders take turns, and each keeps its median. The exit code is 1 if a target is missed.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from eas_neuro import Bundle, Session, evaluate, read_bundle
from eas_neuro.events import Split, open_split

MOST_TIMES_THE_FLOOR, GROWTH = 3, 10
ROUNDS, BATCH = 3, 256


def seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def reading(files: list[Path]) -> float:
    return seconds(lambda: sum(len(path.read_bytes()) for path in files))


def network(bundle: Bundle, split: Split) -> float:
    """Only the calls are timed, each on a batch of windows that are binned already."""
    total, frames = 0.0, split.frames(bundle.input)
    with Session(bundle, threads=1) as session:
        while batch := [frame.bins() for frame in islice(frames, BATCH)]:
            total += seconds(partial(session, np.stack(batch), "NTCHW"))
    return total


def in_python(bundle: Path, folder: Path) -> float:
    return seconds(lambda: evaluate(bundle, folder, threads=1))


def as_command(bundle: Path, folder: Path) -> float:
    """It includes starting Python and loading the kernels."""

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, arguments = spent(), ["evaluate", folder, "-m", bundle, "--threads", "1"]
    subprocess.run([sys.executable, "-m", "eas_neuro", *arguments], check=True, capture_output=True)
    return spent() - before


def link_some(files: list[Path], split: Path, folder: Path) -> Path:
    """Make a split of one file in every `GROWTH`."""
    for path in files[::GROWTH]:
        (link := folder / path.relative_to(split)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.resolve())
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("bundle", type=Path, help="a classifier")
    parser.add_argument("split", type=Path, help="its class folders")
    arguments = parser.parse_args()
    path, folder = arguments.bundle, arguments.split
    bundle = read_bundle(path)
    split = open_split(folder, settings=bundle.input)
    files = [file for sample in split.recordings for file in sample.files]
    with TemporaryDirectory() as scratch:
        few = link_some(files, folder, Path(scratch, folder.name))
        accuracy = evaluate(bundle, folder, threads=1).accuracy  # It also warms the caches.
        contenders = [partial(reading, files), partial(network, bundle, split)]
        contenders += [partial(f, path, x) for f in (in_python, as_command) for x in (folder, few)]
        rounds = [[contender() for contender in contenders] for _ in range(ROUNDS)]
    read, run, *times = np.median(rounds, axis=0)
    print(f"{len(files):,} files, at an accuracy of {accuracy:.3f}")
    print(f"Reading their bytes takes {read:.2f} s, and the network {run:.2f} s.")
    met = True
    for name, (whole, part) in {"Python": times[:2], "the command line": times[2:]}.items():
        ratio, growth = whole / (read + run), whole / part
        met &= ratio <= MOST_TIMES_THE_FLOOR and growth <= GROWTH
        print(
            f"From {name}, evaluate takes {whole:.2f} s. That is {ratio:.2f} times the floor "
            f"(at most {MOST_TIMES_THE_FLOOR}), and {growth:.2f} times as long as a tenth of the "
            f"files (at most {GROWTH})."
        )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
