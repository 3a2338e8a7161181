"""How much longer profiling takes than a plain run. It exits with 1 above the target.

python benchmarks/profile_overhead.py MODEL.eas.h5 RECORDING
"""

import argparse
import sys
import time

from eas_neuro import Detector
from eas_neuro.events import open_source
from eas_neuro.runtime.models import open_model
from eas_neuro.runtime.profiling import profile

TARGET = 1.5
ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("recording")
    arguments = parser.parse_args()
    model, source = open_model(arguments.model), open_source(arguments.recording)

    def run() -> int:
        with Detector(model, threads=1) as detector:
            return sum(1 for _ in detector.process(source.frames(model.settings)))

    def run_profiled() -> int:
        return profile(model, source.frames(model.settings), threads=1).windows

    best = {run: float("inf"), run_profiled: float("inf")}
    for job in [*best] * ROUNDS:
        start, windows = time.perf_counter(), job()
        best[job] = min(best[job], 1000 * (time.perf_counter() - start) / windows)
    plain, profiled = best.values()
    print(f"One thread, {windows} windows, setting up included, the best of {ROUNDS} rounds:")
    print(f"plain {plain:.2f} ms a window, profiled {profiled:.2f}: {profiled / plain:.2f} times")
    sys.exit(profiled / plain > TARGET)


if __name__ == "__main__":
    main()
