"""The models and recordings that speed.py times, made from the reference material."""

import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from eas_neuro import Bundle, export, read_bundle
from eas_neuro.events import open_recording, write_dat
from eas_neuro.frontends.eas_snn.model import Checkpoint, Network, load_checkpoint

SIZE = (256, 320)
M_DEPTH = 0.67


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Case:
    """Each part is made in `folder` when it is first used."""

    def __init__(self, shared: Path, folder: Path) -> None:
        self.shared, self.folder = shared, folder
        self.small_run = shared / "reference" / "spiking_fpn"

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self._widened(2)

    @cached_property
    def bundle_path(self) -> Path:
        export(self.checkpoint.path, self.folder / "S.eas.h5")
        return self.folder / "S.eas.h5"

    @cached_property
    def bundle(self) -> Bundle:
        return read_bundle(self.bundle_path)

    @cached_property
    def m_bundle(self) -> Bundle:
        """M's width and depth. The added units repeat the trained ones, so every layer fires."""
        wide = self._widened(3)
        deep = Network(wide.settings.model_copy(update={"depth": M_DEPTH}))

        def trained(key: str) -> torch.Tensor:
            while key not in wide.weights:
                key = re.sub(r"(?<=\.m\.)\d+", lambda unit: str(int(unit[0]) // 2), key)
            return torch.tensor(wide.weights[key])

        keys = [key for key in deep.state_dict() if not key.endswith("num_batches_tracked")]
        deep.load_state_dict({key: trained(key) for key in keys}, strict=False)
        return export(deep.eval(), settings={"input_size": SIZE})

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
        python(script, folder, "--scale", scale, "--train", 0, "--test", 1)
        return folder / "test" / "test_000_td.dat"

    def _widened(self, factor: int) -> Checkpoint:
        run, script = self.folder / f"wide{factor}", self.shared / "reference" / "widen.py"
        python(script, self.small_run, run, "--factor", factor, "--size", *SIZE)
        return load_checkpoint(run / "best_ckpt.pth")
