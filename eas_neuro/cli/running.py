"""Running a model over a recording, to its files and to the summary that `run` prints."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eas_neuro.cli.console import track
from eas_neuro.cli.inputs import Inputs
from eas_neuro.display import Displayed, Table
from eas_neuro.runtime.detector import Detector
from eas_neuro.tasks.base import RunSummary


@dataclass(frozen=True, repr=False)
class FinishedRun(Displayed):
    """What the task made of the predictions, and how long they took."""

    inputs: Inputs
    backend: str
    found: RunSummary
    seconds: float

    @property
    def ms_per_window(self) -> float:
        return 1000 * self.seconds / max(self.found.windows, 1)

    def as_json(self) -> dict[str, Any]:
        return {
            "windows": self.found.windows,
            "boxes": 0,
            "ms_per_window": self.ms_per_window,
            "backend": self.backend,
            "synthetic": self.inputs.synthetic,
            **self.found.as_json(),
        }

    def summary(self) -> str:
        events = "synthetic events" if self.inputs.synthetic else self.inputs.source.name
        speed = f"A window took {self.ms_per_window:.1f} ms on {self.backend}."
        return f"{self.found.sentence(events)}\n{speed}"

    def tables(self) -> list[Table]:
        return self.found.tables()


def run_model(
    inputs: Inputs,
    backend: str,
    every_ms: float,
    threads: int | None,
    output: Path | None,
    video: Path | None,
) -> FinishedRun:
    """Run every window, and write the predictions to `output` and a clip to `video`."""
    model, found = inputs.model, inputs.model.task.run_summary()
    frames, total = model.task.frames(inputs.source, model.input, every_ms)
    with ExitStack() as stack:
        write = stack.enter_context(model.task.writer(output, total)) if output else None
        draw = None
        if video:
            from eas_neuro.report.video import video_writer

            model.task.require_score()
            draw = stack.enter_context(video_writer(video, model.settings, every_ms))
        detector = stack.enter_context(Detector(model, backend, threads=threads))
        start = time.perf_counter()
        for result in track(detector.process(frames), "Running", total):
            found.add(result.predictions)
            if write:
                write(result.predictions)
            if draw:
                draw(result)
        seconds = time.perf_counter() - start
    return FinishedRun(inputs, backend, found, seconds)
