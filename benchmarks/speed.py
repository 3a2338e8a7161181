"""The simulator's speed and memory, as ratios from one run. It needs Linux.

    uv run --group benchmarks python benchmarks/speed.py [PART ...] [--cars SPLIT]
        [--model CHECKPOINT SPLIT]...

The usual case is the S model at 256x320, exported with the defaults, on 60 windows of digit scenes.
Our side is timed from the file of events to boxes. The peers are given their bins and stop before
suppression. Contenders take turns, and each keeps its median. One thread is timed by the process's
CPU time, and several by the clock, which needs two idle cores. The exit code is 1 if a target is
missed.
"""

import argparse
import math
import operator
import pickle
import runpy
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import speed_peer
import torch
from numpy.typing import NDArray
from speed_case import Case, Exported, children_seconds, python

from eas_neuro import Bundle, Detector, Session, export
from eas_neuro.api.profiling import profile
from eas_neuro.backends import lava_installed
from eas_neuro.backends.cpu import Program
from eas_neuro.backends.host import Host
from eas_neuro.events import Frame, Split, open_recording, open_source
from eas_neuro.workers import Workers

EVERY_MS = 50
ROUNDS = 7
# A turn repeats its windows for this long, so that a small network is timed as well as a large one.
LEAST_TURN_S = 0.1
SPLIT_WINDOWS = 60
PEER_WINDOWS = 8
CHUNK_US = 1000
RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}

# Runs some windows, and says how many.
Contender = Callable[[], int]


class Row(NamedTuple):
    measure: str
    value: float
    target: tuple[str, float] | None = None


def frames(bundle: Bundle, events: Path | Split) -> Iterator[Frame]:
    """A recording's windows, or a split's labelled ones, read from their files."""
    if isinstance(events, Split):
        # A copy, so that no round is spared the first pass that checks a recording.
        recordings = pickle.loads(pickle.dumps(events.recordings))
        return (frame for each in recordings for frame in each.frames(bundle.input))
    return open_recording(events).frames(bundle.input, EVERY_MS)


def sampled(bundle: Bundle, folder: Path) -> Split:
    """Choose some whole recordings from all over a split, to be read as `evaluate` reads them."""
    split = open_source(folder, settings=bundle.input)
    if not isinstance(split, Split):
        sys.exit(f"{folder} is not a data set's split")
    apart = math.ceil(len(split) / SPLIT_WINDOWS)
    return replace(split, recordings=split.recordings[::apart], reopen=None)


def some_bins(bundle: Bundle, events: Path | Split) -> list[NDArray]:
    """A dense network takes as long on any window, so a few are enough."""
    every = list(frames(bundle, events))
    return [frame.bins() for frame in every[:: -math.ceil(len(every) / PEER_WINDOWS)]]


def detecting(detector: Detector, events: Path | Split) -> Contender:
    def run() -> int:
        windows, spiking = 0, False
        for result in detector.process(frames(detector.model, events)):
            windows, spiking = windows + 1, spiking or all(map(np.any, result.values.values()))
        assert spiking, "a silent network is no result"
        return windows

    return run


def race(
    *contenders: Contender, rounds: int = ROUNDS, clock: Callable[[], float] = time.process_time
) -> list[float]:
    """Each contender's median milliseconds per window, after a turn to warm up."""

    def timed(contender: Contender) -> float:
        start, windows = clock(), 0
        while not windows or clock() - start < LEAST_TURN_S:
            windows += contender()
        return (clock() - start) * 1000 / windows

    times = [[timed(contender) for contender in contenders] for _ in range(1 + rounds)]
    return np.median(times[1:], axis=0).tolist()


def against_openvino(
    name: str, ours: dict[str, Contender], model: Path, inputs: list[NDArray], target: float
) -> Iterator[Row]:
    """The target is for the first of `ours`, against the fastest of OpenVINO's forms."""
    theirs = speed_peer.contenders(model, inputs)
    times = race(*ours.values(), *theirs.values())
    for label, spent in zip([*ours, *(f"OpenVINO, {form}" for form in theirs)], times, strict=True):
        yield Row(f"{name}: {label}, ms per window", spent)
    ratio = min(times[len(ours) :]) / times[0]
    yield Row(f"{name}: times as fast as OpenVINO's fastest", ratio, (">=", target))


def detector_race(name: str, model: Exported, events: Path | Split, target: float) -> Iterator[Row]:
    with Detector(model.bundle, threads=1) as detector:
        # Spikes take time, so our side runs every window even where it is given its bins.
        ready = [frame.bins() for frame in frames(model.bundle, events)]
        ours = {
            "cpu from files": detecting(detector, events),
            "cpu from bins": lambda: len(
                list(detector.session.map(ready, np.asarray, lambda *_: None, skip_low_scores=True))
            ),
        }
        yield from against_openvino(name, ours, model.onnx, some_bins(model.bundle, events), target)


def digits(case: Case) -> Iterator[Row]:
    yield from detector_race("S on digit scenes", case.s, case.recording, 3)


def cars(case: Case) -> Iterator[Row]:
    if case.cars:
        split = sampled(case.s_cars.bundle, case.cars)
        yield from detector_race("S on cars", case.s_cars, split, 2.5)


def models(case: Case) -> Iterator[Row]:
    for number, (checkpoint, folder) in enumerate(case.models):
        model = case.export(f"model{number}", checkpoint)
        yield from detector_race(checkpoint.parent.name, model, sampled(model.bundle, folder), 2)


def larger(case: Case) -> Iterator[Row]:
    yield from detector_race("M", case.m, case.recording, 2)
    yield from detector_race("S at 640x640", case.s_640, case.recording, 2)


def nmnist(case: Case) -> Iterator[Row]:
    """Both sides are given arrays of counts, and run one digit at a time."""
    model, counts = case.nmnist, case.nmnist_counts
    samples = [np.ascontiguousarray(counts[:, index]) for index in range(counts.shape[1])]
    with Session(model.bundle, threads=1) as session:

        def ours() -> int:
            spikes = [session(digit[:, None]).sum() for digit in samples]
            assert all(spikes), "a silent network is no result"
            return len(spikes)

        yield from against_openvino("nmnist_cnn.nir", {"cpu": ours}, model.onnx, samples, 2)


def baselines(case: Case) -> Iterator[Row]:
    windows = some_bins(case.s.bundle, case.recording)
    plain = runpy.run_path(str(case.shared / "reference" / "plain_forward.py"))
    network = plain["Network"](plain["load_weights"](case.checkpoint.path))
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(case.s.onnx, options, ["CPUExecutionProvider"])
    with Detector(case.s.bundle, threads=1) as detector, torch.inference_mode():
        ours, in_torch, in_onnx = race(
            detecting(detector, case.recording),
            lambda: len([network(torch.from_numpy(bins)) for bins in windows]),
            lambda: len([session.run(None, {"bins": bins}) for bins in windows]),
        )
    yield Row("plain_forward.py, ms per window", in_torch)
    yield Row("ONNX Runtime in float, ms per window", in_onnx)
    yield Row("cpu against plain_forward.py, times as fast", in_torch / ours, (">=", 5))
    yield Row("cpu against ONNX Runtime, times as fast", in_onnx / ours, (">=", 3))


def threads(case: Case) -> Iterator[Row]:
    with Detector(case.s.bundle, threads=1) as single, Detector(case.s.bundle, threads=2) as double:
        runs = detecting(single, case.recording), detecting(double, case.recording)
        one, two = race(*runs, clock=time.perf_counter)
    yield Row("cpu on one thread, windows per second", 1000 / one)
    yield Row("cpu on two threads, windows per second", 1000 / two)
    yield Row("two threads against one, times as fast", one / two, (">=", 1.7))


def latency(case: Case) -> Iterator[Row]:
    """The median time of the calls to `feed` that close a window, with a chunk each millisecond."""
    recording = open_recording(case.recording)
    events = np.concatenate(list(recording.chunks()))
    chunks = np.split(events, np.flatnonzero(np.diff(events["t"] // CHUNK_US)) + 1)

    def feeding(detector: Detector) -> float:
        waits = []
        for chunk in chunks:
            start = time.perf_counter()
            if len(detector.feed(chunk)):
                waits.append(time.perf_counter() - start)
        detector.finish()
        return 1000 * float(np.median(waits))

    with ExitStack() as stack:
        single, double = (
            stack.enter_context(Detector(case.s.bundle, sensor=recording.sensor, threads=count))
            for count in (1, 2)
        )
        rounds = [(feeding(single), feeding(double)) for _ in range(ROUNDS)]
        (window,) = race(detecting(single, case.recording))
    one, two = np.median(rounds, axis=0)
    yield Row("feed on one thread, ms from the closing chunk to boxes", one)
    yield Row("feed on two threads, ms", two)
    share = two / min(one, window)
    yield Row("feed on two threads against one thread's window, times as long", share, ("<=", 0.75))


def stages(case: Case) -> Iterator[Row]:
    """Where one thread's time goes: on cars if they are given, and otherwise on digit scenes."""
    bundle = case.s_cars.bundle if case.cars else case.s.bundle
    events = sampled(bundle, case.cars) if case.cars else case.recording
    graph, host = bundle.graph, Host(bundle.host, bundle.task.min_score)
    programs, known = {}, []
    for stage, group in groupby(graph.nodes, lambda node: node.stage):
        names = {node.name for node in group}
        leaving = {s for node in graph.nodes if node.name not in names for s in node.sources}
        wanted = names & leaving.union(graph.outputs)
        programs[stage] = Program(graph, known, wanted)
        known += wanted
    seconds: Counter[str] = Counter()

    def timed(stage: str, function: Callable, *arguments: Any) -> Any:
        start = time.process_time()
        result = function(*arguments)
        seconds[stage] += time.process_time() - start
        return result

    for _ in range(2):  # The first pass loads the kernels.
        seconds.clear()
        for frame in timed("reading and binning", lambda: list(frames(bundle, events))):
            values = {graph.input.name: timed("reading and binning", frame.bins)}
            for stage, program in programs.items():
                values |= timed(stage, program, values)
            (rows,) = timed("host head", partial(host, skip_low_scores=True), values)
            timed("boxes", bundle.task.decode, [rows], bundle.outputs, frame)
    for stage, spent in seconds.items():
        yield Row(f"share of the time, %: {stage}", 100 * spent / seconds.total())


def sim(case: Case) -> Iterator[Row]:
    with (
        Detector(case.s.bundle, "sim", threads=2) as lava,
        Detector(case.s.bundle, threads=2) as cpu,
    ):
        runs = detecting(lava, case.recording), detecting(cpu, case.recording)
        in_lava, direct = race(*runs, clock=time.perf_counter)
    yield Row("sim, windows per second", 1000 / in_lava)
    yield Row("sim against cpu on two threads, times as long", in_lava / direct, ("<=", 1.2))


def builtin(case: Case) -> Iterator[Row]:
    """On the small network, since Lava's built-in processes need gigabytes even for that."""
    from eas_neuro.backends.lava.chip_sim import BaselineBackend

    bundle, recording = export(case.small_run / "best_ckpt.pth"), case.scenes(scale=1)
    with Detector(bundle, "sim", threads=2) as detector:
        (ours,) = race(detecting(detector, recording), clock=time.perf_counter)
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
    yield Row("spiking_fpn on sim, ms per window", ours)
    yield Row("spiking_fpn on built-in Lava processes, ms per window", theirs)
    yield Row("sim against built-in Lava processes, times as fast", theirs / ours, (">=", 100))


def process(case: Case) -> Iterator[Row]:
    def probe(recording: Path) -> tuple[float, float]:
        command = Path(__file__).with_name("speed_probe.py"), case.s.path, recording
        first_boxes, peak = map(float, python(*command).split())
        return first_boxes, peak

    probe(case.recording)  # Fills the cache of kernels.
    (wait, peak), (_, long_peak) = probe(case.recording), probe(case.long_recording)
    yield Row("from starting Python to the first boxes, s of CPU time", wait, ("<", 3))
    yield Row("peak memory, MB", peak, ("<", 400))
    yield Row(
        "peak memory on ten times the recording, times as much", long_peak / peak, ("<=", 1.1)
    )


def scaling(case: Case) -> Iterator[Row]:
    """Operations are the ACs and MACs that the energy profile counts on the same windows."""
    bundles = {
        "S": case.s.bundle,
        "S at 640x640": case.s_640.bundle,
        "M": case.m.bundle,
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
        with Detector(case.s.bundle, threads=count) as detector:
            return detecting(detector, case.recording)()

    def profiled(count: int) -> int:
        return profile(case.s.bundle, frames(case.s.bundle, case.recording), threads=count).windows

    for count, words in ((1, "one thread"), (2, "two threads")):
        clock = time.process_time if count == 1 else time.perf_counter
        runs = partial(plain, count), partial(profiled, count)
        without, with_it = race(*runs, rounds=3, clock=clock)
        yield Row(f"profiling on {words}, times as long as a run", with_it / without, ("<=", 1.5))


def exporting(case: Case) -> Iterator[Row]:
    arguments = "export", case.checkpoint.path, "-o", case.folder / "timed.eas.h5"
    before = children_seconds()
    python("-m", "eas_neuro", *arguments)
    yield Row("eas-neuro export, s of CPU time", children_seconds() - before, ("<", 30))


USUAL = (cars, digits, models, nmnist)
OTHERS = (
    larger,
    threads,
    latency,
    sim,
    baselines,
    stages,
    process,
    scaling,
    profiling,
    exporting,
    builtin,
)
PARTS = {part.__name__: part for part in (*USUAL, *OTHERS)}


def show(row: Row) -> bool:
    """Print a row, and say whether it met its target."""
    met, verdict = True, ""
    if row.target:
        relation, limit = row.target
        met = RELATIONS[relation](row.value, limit)
        verdict = f"  {relation} {limit:.3g}  {'met' if met else 'MISSED'}"
    print(f"{row.measure:84}{row.value:9.3f}{verdict}", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(PARTS)}; default: the first {len(USUAL)}"
    )
    parser.add_argument("--cars", type=Path, help="a split of real events, in windows of 100 ms")
    parser.add_argument(
        "--model",
        type=Path,
        nargs=2,
        action="append",
        default=[],
        metavar=("CHECKPOINT", "SPLIT"),
        help="a detector or classifier to time on a split of its own",
    )
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    arguments = parser.parse_args()
    parts = arguments.parts or [part.__name__ for part in USUAL]
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    for part, option in (("cars", "cars"), ("models", "model")):
        if part in arguments.parts and not getattr(arguments, option):
            parser.error(f"the part {part} needs --{option}")
    if not (arguments.shared / "reference").is_dir():
        parser.error(f"the reference material is not in {arguments.shared}")
    if {"sim", "builtin"} & set(parts) and not lava_installed():
        parser.error("sim and builtin need Lava, on Python 3.10; name the other parts")
    with TemporaryDirectory() as folder:
        case = Case(arguments.shared, Path(folder), arguments.cars, arguments.model)
        met = [show(row) for part in parts for row in PARTS[part](case)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
