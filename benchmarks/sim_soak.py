"""Run thousands of windows through one `sim` graph, and show that nothing grows. Linux only.

    python benchmarks/sim_soak.py [BUNDLE] [--windows 5000]

It exits with 1 if memory, descriptors, threads or shared memory grow after the warm-up.
"""

import argparse
import multiprocessing
import os
import re
import sys
from itertools import cycle, islice
from pathlib import Path

from eas_neuro import Detector, read_bundle
from eas_neuro.cli.console import print_table, say
from eas_neuro.runtime.demo import export_demo

SAMPLES = 10
# The allocator's own drift. At 5,000 windows, a leak of 2 kB a window passes it.
MEMORY_SLACK_MB = 8
COLUMNS = ("Memory, MB", "Descriptors", "Threads", "Shared memory, MB")


def holdings() -> list[float]:
    """`COLUMNS`, summed over this process and Lava's. A shared page counts once."""
    memory = descriptors = threads = 0
    shared = {}
    for pid in (os.getpid(), *(child.pid for child in multiprocessing.active_children())):
        folder = Path("/proc", str(pid))
        memory += int(re.findall(r"Pss_Anon: +(\d+)", (folder / "smaps_rollup").read_text())[0])
        descriptors += len(list((folder / "fd").iterdir()))
        threads += len(list((folder / "task").iterdir()))
        for line in (folder / "maps").read_text().splitlines():
            addresses, permissions, _, device, inode, *_ = line.split()
            if permissions == "rw-s":
                start, end = (int(address, 16) for address in addresses.split("-"))
                shared[device, inode] = end - start
    return [memory * 1024 / 1e6, descriptors, threads, sum(shared.values()) / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", nargs="?", help="default: the packaged demo")
    parser.add_argument("--windows", type=int, default=5000)
    arguments = parser.parse_args()
    bundle = read_bundle(arguments.bundle) if arguments.bundle else export_demo()
    frames = [f for f in bundle.sample.recording().frames(bundle.input, 50) if not f.silent]
    between, rows = max(arguments.windows // SAMPLES, 1), {}
    with Detector(bundle, "sim") as detector:
        results = detector.process(islice(cycle(frames), arguments.windows))
        for done, _ in enumerate(results, 1):
            if done % between == 0:
                rows[done] = holdings()
    table = [(f"{done:,}", *(f"{value:g}" for value in row)) for done, row in rows.items()]
    print_table(("Windows", *COLUMNS), table, text_columns=0)
    first, *_, last = rows.values()
    slack = MEMORY_SLACK_MB, 0, 0, 0
    grown = [name for name, a, b, s in zip(COLUMNS, first, last, slack, strict=True) if b > a + s]
    say(f"Grew: {'; '.join(grown)}." if grown else "Nothing grew.")
    sys.exit(bool(grown))


if __name__ == "__main__":
    main()
