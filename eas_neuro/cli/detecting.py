"""Running a recording to its outputs, and the tally of what was found."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eas_neuro.cli.console import track
from eas_neuro.cli.inputs import Inputs
from eas_neuro.defaults import CONFIDENT
from eas_neuro.display import Displayed, Table, counted
from eas_neuro.runtime.detector import Detector
from eas_neuro.tasks.detection import box_writer


@dataclass(repr=False)
class Tally(Displayed):
    inputs: Inputs
    backend: str
    windows: int = 0
    seconds: float = 0
    found: Counter[int] = field(default_factory=Counter)
    confident: Counter[int] = field(default_factory=Counter)

    @property
    def ms_per_window(self) -> float:
        return 1000 * self.seconds / max(self.windows, 1)

    def as_json(self) -> dict[str, Any]:
        return {
            "windows": self.windows,
            "boxes": self.found.total(),
            "ms_per_window": self.ms_per_window,
            "backend": self.backend,
            "synthetic": self.inputs.synthetic,
        }

    def summary(self) -> str:
        events = "synthetic events" if self.inputs.synthetic else self.inputs.source.name
        return (
            f"{counted(self.confident.total(), 'detection')} scoring {CONFIDENT} or more, of "
            f"{self.found.total():,} in all, in {counted(self.windows, 'window')} of {events}.\n"
            f"A window took {self.ms_per_window:.1f} ms on {self.backend}."
        )

    def tables(self) -> list[Table]:
        labels = self.inputs.model.settings.labels
        rows = [
            (labels[c], f"{self.confident[c]:,}", f"{n:,}") for c, n in sorted(self.found.items())
        ]
        return [Table(("Class", f"Scoring {CONFIDENT} or more", "All"), rows)]


def detect(
    inputs: Inputs,
    backend: str,
    every_ms: float,
    threads: int | None,
    output: Path | None,
    video: Path | None,
) -> Tally:
    settings, tally = inputs.model.settings, Tally(inputs, backend)
    frames = inputs.source.frames(settings, every_ms)
    with ExitStack() as stack:
        write = stack.enter_context(box_writer(output, settings.labels)) if output else None
        draw = None
        if video:
            from eas_neuro.report.video import video_writer

            draw = stack.enter_context(video_writer(video, settings, every_ms))
        detector = stack.enter_context(Detector(inputs.model, backend, threads=threads))
        start, total = time.perf_counter(), inputs.source.frame_count(settings, every_ms)
        for result in track(detector.process(frames), "Detecting", total):
            classes, scores = result.boxes["class_id"], result.boxes["class_confidence"]
            tally.windows += 1
            tally.found.update(classes.tolist())
            tally.confident.update(classes[scores >= CONFIDENT].tolist())
            if write:
                write(result.boxes)
            if draw:
                draw(result)
        tally.seconds = time.perf_counter() - start
    return tally
