"""The cuda backend's exactness and speed, as ratios from one run. It needs one NVIDIA GPU.

    python benchmarks/gpu.py [PART ...] [--reference FOLDER] [--toy]

The case is S at 640x640 with a spiking FPN. Its weights and events are random, and made here.
`--reference` holds tuned_forward.py, the baseline. `--toy` is a tiny case, whose figures mean
nothing: with TRITON_INTERPRET=1 it runs without a GPU. The exit code is 1 if a target is missed.
"""

import argparse
import importlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from training_step import plain_step

from eas_neuro import Bundle, Session, UserError, export
from eas_neuro.api.verification import verify
from eas_neuro.backends.cuda.device import cudnn_benchmark, find_device
from eas_neuro.evaluation import evaluate
from eas_neuro.events import BOX, EVENT, Sensor, open_split, write_dat
from eas_neuro.models import ModelConfig, configure
from eas_neuro.models.network import Network
from eas_neuro.runtime.models import open_model
from eas_neuro.training.batches import Batch, Batches
from eas_neuro.training.learner import Learner
from eas_neuro.training.loop import train
from eas_neuro.training.plan import TrainingPlan
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.recipe import Recipe

SENSOR = Sensor(304, 240)
LABEL_US = 250_000
# The score threshold is set so that about this many rows of a window reach suppression.
CANDIDATES = 100


class Row(NamedTuple):
    measure: str
    value: float
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        return self.at_least is not None and not self.value >= self.at_least


@dataclass(frozen=True)
class Size:
    config: ModelConfig
    batches: tuple[int, ...]
    verified_windows: int
    recordings: int
    windows_a_recording: int
    events_a_second: int
    training_batch: int
    warm_steps: int
    """Enough to use up the batches that were read while the first step compiled."""
    timed_steps: int


FULL = Size(configure(use_spike="full_spike"), (32, 1), 8, 64, 120, 500_000, 64, 20, 60)
TOY_SETTINGS = {"width": 1 / 32, "input_size": (32, 32), "T": 1, "Tm": 1, "embedding_ksize": 1}
TOY = Size(configure(use_spike="full_spike", **TOY_SETTINGS), (1,), 1, 1, 1, 200_000, 4, 1, 1)


@dataclass(frozen=True)
class Case:
    """What the parts share. Each thing is made when a part first asks for it."""

    size: Size
    scratch: Path
    reference: Path
    device: torch.device

    @cached_property
    def split(self) -> Path:
        """Gen1's layout. The recordings are links to one, so they are read from the page cache."""
        size, rng, folder = self.size, np.random.default_rng(0), self.scratch / "split"
        times = LABEL_US * np.arange(1, size.windows_a_recording + 1)
        events = np.empty(times[-1] * size.events_a_second // 1_000_000, EVENT)
        events["t"] = np.linspace(0, times[-1], len(events))
        for field, limit in zip("xyp", (*SENSOR, 2), strict=True):
            events[field] = rng.integers(limit, size=len(events))
        labels = np.array([(t, 20, 20, 80, 80, 0, 0, 1) for t in times], BOX)
        folder.mkdir()
        write_dat(recording := self.scratch / "events.dat", events, SENSOR)
        for name in range(size.recordings):
            (folder / f"{name}_td.dat").hardlink_to(recording)
            np.save(folder / f"{name}_bbox.npy", labels)
        return folder

    def bins(self, count: int) -> NDArray:
        """[count, Tm, C, H, W], of the split's first windows."""
        split = open_split(self.split)
        frames = (split.frame(n % len(split), self.size.config.input) for n in range(count))
        return np.stack([frame.bins() for frame in frames])

    @cached_property
    def network(self) -> Network:
        """Its sampler and batch norms are fitted to the events, so that its layers fire."""
        torch.manual_seed(0)
        network, bins = Network(self.size.config), torch.from_numpy(self.bins(2))
        bins[1] = bins[1].flip(-1)  # Batch norm needs two different samples.
        network.get_submodule("embedding").initialize_from(bins.transpose(0, 1))
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
                torch.nn.init.constant_(module.bias, 0.25)
        with torch.no_grad():
            network.train()(bins)
        return network.eval()

    @cached_property
    def bundle(self) -> Bundle:
        return export(self.network)

    def milliseconds(self, call: Callable[[], object], capture: bool = False) -> float:
        """The median time of a call, as a CUDA graph if asked."""
        if self.device.type == "cuda":
            from triton.testing import do_bench_cudagraph

            if capture:
                return do_bench_cudagraph(call, rep=100, return_mode="median")
            call()
        times = []
        for _ in range(50 if self.device.type == "cuda" else 1):
            self.synchronize()
            start = time.perf_counter()
            call()
            self.synchronize()
            times.append(time.perf_counter() - start)
        return 1000 * float(np.median(times))

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()


def exactness(case: Case) -> Iterator[Row]:
    result = verify(case.bundle.graph, case.bins(case.size.verified_windows), "cuda")
    yield Row("spikes compared with cpu's", result.spikes, 1)
    yield Row("values that differ", result.mismatches)
    yield Row("every layer is exact", result.passed, 1)


def forward(case: Case) -> Iterator[Row]:
    """From bins on the GPU. Ours includes decoding and the cost of launching; theirs does not."""
    sys.path.insert(0, str(case.reference))
    on_gpu, steps = case.device.type == "cuda", case.size.config.T
    dtype = torch.half if on_gpu else torch.float32
    weights = case.network.state_dict()
    tuned = importlib.import_module("tuned_forward").Tuned(weights, case.device, dtype, steps)
    theirs = torch.compile(tuned.__call__, dynamic=False) if on_gpu else tuned
    with Session(case.bundle, "cuda") as session:
        for batch in case.size.batches:
            bins = torch.from_numpy(case.bins(batch)).to(case.device)
            ours = case.milliseconds(partial(session.backend.program, bins, None))
            call = partial(theirs, bins.transpose(0, 1).to(dtype).contiguous())
            with torch.no_grad(), cudnn_benchmark(True):
                call()
                baseline = case.milliseconds(call, capture=True)
            yield Row(f"batch {batch}: cuda, ms per window", ours / batch)
            yield Row(f"batch {batch}: tuned PyTorch, ms per window", baseline / batch)
            yield Row(f"batch {batch}: times as fast", baseline / ours, 2)


def evaluation(case: Case) -> Iterator[Row]:
    """From files to scores, with starting and checking the backend. The target is for an H100."""
    with Session(case.bundle) as session:
        rows = session(case.bins(1).swapaxes(0, 1))[0]
    threshold = np.sort(rows[:, 4] * rows[:, 5:].max(1))[-CANDIDATES:][0]
    model, start = open_model(case.bundle, {"test_conf": float(threshold)}), time.perf_counter()
    result = evaluate(model, case.split, "cuda", "coco")
    seconds = time.perf_counter() - start
    boxes = sum(len(each.predictions) for each in result.results)
    yield Row("evaluate: boxes per window", boxes / result.windows, 1)
    yield Row("evaluate: windows per second", result.windows / seconds, 540)


def training_plan(case: Case, batch_size: int) -> TrainingPlan:
    split, size = open_split(case.split), case.size
    recipe = Recipe(batch_size=batch_size, steps=size.warm_steps + size.timed_steps, validations=1)
    return TrainingPlan(split, split.subset([0]), size.config, recipe, None)


def step_rate(case: Case, plan: TrainingPlan, step: Callable[[Batch], object]) -> float:
    """Samples per second, on one batch that is ready on the device."""
    made = Batches(plan.train, plan.config, plan.recipe).make(0)
    batch, times = Batch(*(part.to(case.device) for part in made)), []
    with ProcessGroup(case.device).tuned():
        for count in (case.size.warm_steps, case.size.timed_steps):
            for _ in range(count):
                step(batch)
            case.synchronize()
            times.append(time.perf_counter())
    return case.size.timed_steps * plan.recipe.batch_size / (times[1] - times[0])


def our_step_rate(case: Case, plan: TrainingPlan) -> float:
    learner = Learner(plan.network(), plan.recipe, ProcessGroup(case.device))
    return step_rate(case, plan, partial(learner.step, progress=0.5))


def training_step(case: Case) -> Iterator[Row]:
    """At half the presets' batch, since SpikingJelly's torch backend needs far more memory."""
    plan, theirs = training_plan(case, case.size.training_batch // 2), []
    network = plan.network().to(case.device, memory_format=torch.channels_last)
    for backend in ("torch", "cupy") if case.device.type == "cuda" else ("torch",):
        # SpikingJelly's CuPy backend uses an alias that NumPy has since removed.
        with patch.object(np, "int", int, create=True):
            theirs.append(step_rate(case, plan, plain_step(network, plan.recipe.lr, backend)))
        yield Row(f"step: SpikingJelly {backend}, samples per second", theirs[-1])
    yield Row("step: ours, samples per second", ours := our_step_rate(case, plan))
    yield Row("step: times as fast", ours / max(theirs), 2)


def training(case: Case) -> Iterator[Row]:
    """The loop of `train`, from files, between its first steps and its validation."""
    plan, step, times = training_plan(case, case.size.training_batch), Learner.step, []

    def timed(learner: Learner, *arguments: object) -> torch.Tensor:
        loss = step(learner, *arguments)
        if learner.steps in (case.size.warm_steps, plan.recipe.steps):
            case.synchronize()
            times.append(time.perf_counter())
        return loss

    bare = our_step_rate(case, plan)
    with patch.object(Learner, "step", timed):
        train(plan, case.scratch / "run", ProcessGroup(case.device))
    rate = case.size.timed_steps * plan.recipe.batch_size / (times[1] - times[0])
    yield Row("train: samples per second", rate)
    yield Row("train: share of the bare step's", rate / bare, 0.85)


# In this order, the first compiles the kernels that `evaluate` is timed with.
PARTS: dict[str, Callable[[Case], Iterator[Row]]] = {
    "exactness": exactness,
    "forward": forward,
    "evaluate": evaluation,
    "step": training_step,
    "train": training,
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of: {', '.join(PARTS)}.")
    reference = Path(__file__).parents[2] / "shared" / "reference"
    parser.add_argument("--reference", type=Path, default=reference)
    parser.add_argument("--toy", action="store_true")
    options = parser.parse_args(arguments)
    parts = options.parts or list(PARTS)
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"There is no part {min(unknown)}.")
    if "forward" in parts and not (options.reference / "tuned_forward.py").is_file():
        parser.error(f"{options.reference} has no tuned_forward.py. Give --reference.")
    try:
        device = find_device()
    except UserError as error:
        parser.error(str(error))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "Triton's interpreter"
    print(f"{name}, PyTorch {torch.__version__}")
    missed = False
    with TemporaryDirectory() as scratch:
        case = Case(TOY if options.toy else FULL, Path(scratch), options.reference, device)
        for row in (row for part in parts for row in PARTS[part](case)):
            verdict = "MISSED" if row.missed else "met"
            target = "" if row.at_least is None else f"  at least {row.at_least:g}: {verdict}"
            print(f"{row.measure:<44}{row.value:>16,.3f}{target}", flush=True)
            missed |= row.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
