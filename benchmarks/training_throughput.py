"""Compare the samples per second of `train --model one-chip` with another checkout's, on one core.

    python benchmarks/training_throughput.py DATA OTHER_CHECKOUT --set window=-100

Both train the same chain on mosaics. A rate is samples over the process's CPU time, for the steps
after the first third of a short run, with the making of batches included.
Each checkout runs with its own preset's batch size, and this one with the other's too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHAIN = (
    "channels=48,64,96,96 depths=2,2,2,1 head_channels=40 T=2 input_size=128x160 "
    "mosaic_prob=1 finish=0"
)
# It runs in either checkout, so it uses only what both have.
TIMED = """
import os, runpy, sys, time
from eas_neuro.training.learner import Learner
step, times, samples = Learner.step, [], int(sys.argv.pop())
def timed(learner, batch, *arguments):
    times.append(time.process_time())
    if len(times) * len(batch.labels) > samples:
        rest = times[len(times) // 3 :]
        size = len(batch.labels)
        print(size, size * (len(rest) - 1) / (rest[-1] - rest[0]), flush=True)
        os._exit(0)
    return step(learner, batch, *arguments)
Learner.step = timed
runpy.run_module("eas_neuro", run_name="__main__")
"""


def rate(checkout: Path, data: Path, samples: int, settings: list[str]) -> tuple[int, float]:
    """The batch size, and the samples per second of CPU time."""
    assignments = (x for setting in (*CHAIN.split(), *settings) for x in ("--set", setting))
    with tempfile.TemporaryDirectory() as scratch:
        train = "train", data.absolute(), "--model", "one-chip", "--steps", 10**6, "--threads", 1
        printed = subprocess.check_output(
            [sys.executable, "-c", TIMED, *map(str, (*train, *assignments, samples))],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": str(checkout.absolute()), "CUDA_VISIBLE_DEVICES": ""},
            stderr=subprocess.DEVNULL,
        )
    size, found = printed.split()
    return int(size), float(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--samples", type=int, default=4800)
    given, ours = parser.parse_args(), Path(__file__).parents[1]
    size, theirs = rate(given.other, given.data, given.samples // 2, given.set)
    print(f"The other checkout, batches of {size}: {theirs:.0f} samples per second")
    for changes in ([], [f"batch_size={size}"]):
        own_size, found = rate(ours, given.data, given.samples, given.set + changes)
        print(
            f"This one, batches of {own_size}: {found:.0f}, or {found / theirs:.2f} times as many"
        )


if __name__ == "__main__":
    main()
