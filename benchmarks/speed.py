"""The simulator's speed and memory, as ratios from one run. It needs Linux and two idle cores.

    python benchmarks/speed.py [PART ...] [--shared FOLDER]

The case is the S model at 256x320, exported with the defaults, on 60 windows of digit scenes.
Our side is timed from the file of events to boxes. The float baselines are given their bins and
stop before suppression. Contenders take turns, and each keeps its best time. The exit code is 1
if a target is missed.
"""

import argparse
import operator
import runpy
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import onnxruntime
import torch
from eas_neuro.compiler.onnx_float import build_detector
from eas_neuro.runtime.ann import AnnRunner
from numpy.typing import NDArray
from speed_case import Case, python

from eas_neuro import Bundle, Detector, export
from eas_neuro.backends import lava_installed
from eas_neuro.backends.cpu import Program
from eas_neuro.detection import to_boxes
from eas_neuro.events import Frame, open_recording
from eas_neuro.runtime.profiling import profile
from eas_neuro.workers import Workers

EVERY_MS = 50
ROUNDS = 4
RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}

# Runs some windows, and says how many.
Contender = Callable[[], int]


class Row(NamedTuple):
    measure: str
    value: float
    target: tuple[str, float] | None = None


def frames(bundle: Bundle, recording: Path) -> Iterator[Frame]:
    return open_recording(recording).frames(bundle.settings, EVERY_MS)


def detecting(detector: Detector, recording: Path) -> Contender:
    def run() -> int:
        boxes = [len(r.boxes) for r in detector.process(frames(detector.model, recording))]
        assert any(boxes), "a detector that finds nothing is no result"
        return len(boxes)

    return run


def race(*contenders: Contender, rounds: int = ROUNDS) -> list[float]:
    """Each contender's best milliseconds a window."""

    def timed(contender: Contender) -> float:
        start = time.perf_counter()
        windows = contender()
        return (time.perf_counter() - start) * 1000 / windows

    times = [[timed(contender) for contender in contenders] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def baselines(case: Case) -> Iterator[Row]:
    windows = [frame.bins() for frame in islice(frames(case.bundle, case.recording), 4, None, 5)]
    plain = runpy.run_path(str(case.shared / "reference" / "plain_forward.py"))
    network = plain["Network"](plain["load_weights"](case.checkpoint.path))
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = build_detector(case.checkpoint.weights, case.checkpoint.settings)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    with Detector(case.bundle, threads=1) as detector, torch.inference_mode():
        ours, in_torch, in_onnx = race(
            detecting(detector, case.recording),
            lambda: len([network(torch.from_numpy(bins)) for bins in windows]),
            lambda: len([session.run(None, {"bins": bins}) for bins in windows]),
        )
    yield Row("cpu on one thread, ms a window", ours)
    yield Row("plain_forward.py, ms a window", in_torch)
    yield Row("ONNX Runtime in float, ms a window", in_onnx)
    yield Row("cpu against plain_forward.py, times as fast", in_torch / ours, (">=", 5))
    yield Row("cpu against ONNX Runtime, times as fast", in_onnx / ours, (">=", 3))


def threads(case: Case) -> Iterator[Row]:
    with Detector(case.bundle, threads=1) as single, Detector(case.bundle, threads=2) as double:
        one, two = race(detecting(single, case.recording), detecting(double, case.recording))
    yield Row("cpu on one thread, windows a second", 1000 / one)
    yield Row("cpu on two threads, windows a second", 1000 / two)
    yield Row("two threads against one, times as fast", one / two, (">=", 1.6))


def stages(case: Case) -> Iterator[Row]:
    graph, settings, ann = case.bundle.graph, case.bundle.settings, AnnRunner(case.bundle.ann)
    programs, known = {}, []
    for stage, group in groupby(graph.nodes, lambda node: node.stage):
        names = {node.name for node in group}
        leaving = {s for node in graph.nodes if node.name not in names for s in node.sources}
        wanted = names & leaving.union(graph.outputs)
        programs[stage] = Program(graph, known, wanted)
        known += wanted
    seconds: Counter[str] = Counter()

    def timed(stage: str, function: Callable, *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        seconds[stage] += time.perf_counter() - start
        return result

    for _ in range(2):  # The first pass loads the kernels.
        seconds.clear()
        for frame in timed(
            "reading and binning", lambda: list(frames(case.bundle, case.recording))
        ):
            values = {graph.input.name: timed("reading and binning", frame.bins)}
            for stage, program in programs.items():
                values |= timed(stage, program, values)
            rows = timed("ANN head", ann, values)
            timed("boxes", to_boxes, rows, frame.time, frame.sensor, settings)
    for stage, spent in seconds.items():
        yield Row(f"share of the time, %: {stage}", 100 * spent / seconds.total())


def sim(case: Case) -> Iterator[Row]:
    with Detector(case.bundle, "sim", threads=2) as lava, Detector(case.bundle, threads=2) as cpu:
        in_lava, direct = race(detecting(lava, case.recording), detecting(cpu, case.recording))
    yield Row("sim, windows a second", 1000 / in_lava)
    yield Row("sim against cpu on two threads, times as long", in_lava / direct, ("<=", 1.3))


def stock(case: Case) -> Iterator[Row]:
    """On the small network, since stock Lava needs gigabytes even for that."""
    from eas_neuro.backends.lava.chip_sim import BaselineBackend

    bundle, recording = export(case.small_run / "best_ckpt.pth"), case.scenes(scale=1)
    with Detector(bundle, "sim", threads=2) as detector:
        (ours,) = race(detecting(detector, recording))
    entries: list[float] = []

    def windows() -> Iterator[NDArray]:
        """Its graph is many windows deep, so this times their entry and waits for no result."""
        for frame in islice(frames(bundle, recording), 4):
            entries.append(time.perf_counter())
            if len(entries) == 4:
                raise TimeoutError
            yield frame.bins()

    with BaselineBackend(bundle.graph, (), Workers()) as backend, suppress(TimeoutError):
        list(backend.run(windows()))
    theirs = 1000 * min(later - earlier for earlier, later in pairwise(entries))
    yield Row("spiking_fpn on sim, ms a window", ours)
    yield Row("spiking_fpn on stock Lava processes, ms a window", theirs)
    yield Row("sim against stock Lava processes, times as fast", theirs / ours, (">=", 100))


def process(case: Case) -> Iterator[Row]:
    def probe(recording: Path) -> tuple[float, float]:
        command = Path(__file__).with_name("speed_probe.py"), case.bundle_path, recording
        start = time.time()
        first_boxes, peak = map(float, python(*command).split())
        return first_boxes - start, peak

    probe(case.recording)  # Fills the cache of kernels.
    (wait, peak), (_, long_peak) = probe(case.recording), probe(case.long_recording)
    yield Row("from starting Python to the first boxes, s", wait, ("<", 3))
    yield Row("peak memory, MB", peak, ("<", 400))
    yield Row(
        "peak memory on ten times the recording, times as much", long_peak / peak, ("<=", 1.1)
    )


def scaling(case: Case) -> Iterator[Row]:
    """Operations are the ACs and MACs that the energy profile counts on the same windows."""
    bundles = {
        "S": case.bundle,
        "S at 640x640": export(case.checkpoint.path, settings={"input_size": 640}),
        "M": case.m_bundle,
    }
    with ExitStack() as stack:
        detectors = [stack.enter_context(Detector(b, threads=1)) for b in bundles.values()]
        times = race(*(detecting(detector, case.recording) for detector in detectors), rounds=2)
    totals = [profile(b, frames(b, case.recording)).total.counts for b in bundles.values()]
    operations = [total["ac"].mean + total["mac"].mean for total in totals]
    for name, spent, counted in islice(zip(bundles, times, operations, strict=True), 1, None):
        growth = counted / operations[0]
        yield Row(f"{name} against S, times the operations", growth)
        yield Row(f"{name} against S, times as long", spent / times[0], ("<=", growth))


def profiling(case: Case) -> Iterator[Row]:
    def plain(count: int) -> int:
        with Detector(case.bundle, threads=count) as detector:
            return detecting(detector, case.recording)()

    def profiled(count: int) -> int:
        return profile(case.bundle, frames(case.bundle, case.recording), threads=count).windows

    for count, words in ((1, "one thread"), (2, "two threads")):
        without, with_it = race(partial(plain, count), partial(profiled, count), rounds=3)
        yield Row(f"profiling on {words}, times as long as a run", with_it / without, ("<=", 1.5))


def exporting(case: Case) -> Iterator[Row]:
    arguments = "export", case.checkpoint.path, "-o", case.folder / "timed.eas.h5"
    start = time.perf_counter()
    python("-c", "from eas_neuro.cli import main; main()", *arguments)
    yield Row("eas-neuro export, s", time.perf_counter() - start, ("<", 30))


PARTS = {
    part.__name__: part
    for part in (baselines, threads, stages, process, scaling, profiling, exporting, sim, stock)
}


def show(row: Row) -> bool:
    """Print a row, and say whether it met its target."""
    met, verdict = True, ""
    if row.target:
        relation, limit = row.target
        met = RELATIONS[relation](row.value, limit)
        verdict = f"  {relation} {limit:.3g}  {'met' if met else 'MISSED'}"
    print(f"{row.measure:56}{row.value:10.2f}{verdict}", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    arguments = parser.parse_args()
    parts = arguments.parts or list(PARTS)
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    if not (arguments.shared / "reference").is_dir():
        parser.error(f"the reference material is not in {arguments.shared}")
    if {"sim", "stock"} & set(parts) and not lava_installed():
        parser.error("sim and stock need Lava, on Python 3.10; name the other parts")
    with TemporaryDirectory() as folder:
        case = Case(arguments.shared, Path(folder))
        met = [show(row) for part in parts for row in PARTS[part](case)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
