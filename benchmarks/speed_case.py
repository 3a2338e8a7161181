"""The models and recordings that speed.py times, made from the reference material."""

import re
import resource
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from eas_neuro import Bundle, export
from eas_neuro.events import open_recording, write_dat
from eas_neuro.models.checkpoint import Checkpoint, load_checkpoint
from eas_neuro.models.network import Network

SIZE = (256, 320)
M_DEPTH = 0.67
NMNIST_STEPS = 60


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def children_seconds() -> float:
    """The CPU time of all child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Exported(NamedTuple):
    """A network as a bundle, and in float as ONNX."""

    bundle: Bundle
    path: Path
    onnx: Path


class Case:
    """Each part is made in `folder` when it is first used."""

    def __init__(
        self,
        shared: Path,
        folder: Path,
        cars: Path | None = None,
        models: Sequence[tuple[Path, Path]] = (),
    ) -> None:
        self.shared, self.folder, self.cars, self.models = shared, folder, cars, models
        self.small_run = shared / "reference" / "spiking_fpn"

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self._widened(2)

    @cached_property
    def s(self) -> Exported:
        return self.export("S", self.checkpoint.path)

    @cached_property
    def s_640(self) -> Exported:
        return self.export("S640", self.checkpoint.path, input_size=640)

    @cached_property
    def m(self) -> Exported:
        """M's width and depth. The added units repeat the trained ones, so every layer fires."""
        wide = self._widened(3)
        deep = Network(wide.config.changed(depth=M_DEPTH))

        def trained(key: str) -> torch.Tensor:
            while key not in wide.weights:
                key = re.sub(r"(?<=\.m\.)\d+", lambda unit: str(int(unit[0]) // 2), key)
            return torch.tensor(wide.weights[key])

        keys = [key for key in deep.state_dict() if not key.endswith("num_batches_tracked")]
        deep.load_state_dict({key: trained(key) for key in keys}, strict=False)
        return self.export("M", deep.eval(), input_size=SIZE)

    @cached_property
    def s_cars(self) -> Exported:
        return self.export("Scars", self.checkpoint.path, window=-100)

    @cached_property
    def nmnist(self) -> Exported:
        return self.export(
            "nmnist", self.shared / "networks" / "nmnist_cnn.nir", T=NMNIST_STEPS, library="nir"
        )

    @cached_property
    def nmnist_counts(self) -> NDArray:
        """The 100 test digits, as [T, N, C, H, W] in bins of 5 ms."""
        store = np.load(self.shared / "digits" / "nmnist_test.npz")
        digit = np.arange(len(store["count"])).repeat(store["count"])
        shape = NMNIST_STEPS, digit[-1] + 1, 2, 34, 34
        where = store["t"] // 5000, digit, store["p"], store["y"], store["x"]
        counts, _ = np.histogramdd(where, [np.arange(side + 1) - 0.5 for side in shape])
        return counts.astype(np.float32)

    @cached_property
    def recording(self) -> Path:
        return self.scenes(scale=2)

    @cached_property
    def long_recording(self) -> Path:
        """The recording, ten times over."""
        recording = open_recording(self.recording)
        events = np.concatenate(list(recording.chunks()))
        repeated = np.tile(events, 10)
        repeated["t"] += np.arange(10).repeat(len(events)) * (events["t"][-1] + 1)
        write_dat(self.folder / "long.dat", repeated, recording.sensor)
        return self.folder / "long.dat"

    def scenes(self, scale: int) -> Path:
        folder = self.folder / f"scenes{scale}"
        script = self.shared / "digits" / "make_scenes.py"
        if not folder.exists():
            python(script, folder, "--scale", scale, "--train", 0, "--test", 1)
        return folder / "test" / "test_000_td.dat"

    def export(self, name: str, source: Any, **settings: Any) -> Exported:
        path, onnx = self.folder / f"{name}.eas.h5", self.folder / f"{name}.onnx"
        return Exported(export(source, path, settings=settings, onnx=onnx), path, onnx)

    def _widened(self, factor: int) -> Checkpoint:
        run, script = self.folder / f"wide{factor}", self.shared / "reference" / "widen.py"
        python(script, self.small_run, run, "--factor", factor, "--size", *SIZE)
        return load_checkpoint(run / "best_ckpt.pth")
