"""The packaged model, its one-chip student, and a labelled clip, which the simulator made."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from eas_neuro import presets
from eas_neuro.bundle import Bundle, Sample
from eas_neuro.events import open_recording, open_split
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.models import open_model
from eas_neuro.tasks.detection import DetectionMetrics, score

DEMO_FOLDER = presets.ROOT / "models" / "demo"
DEMO_CHECKPOINT = DEMO_FOLDER / "checkpoint.pth"
DEMO_STUDENT = DEMO_FOLDER / "student.pth"
DEMO_CLIP = DEMO_FOLDER / "clip_td.dat"


def export_demo(checkpoint: Path = DEMO_CHECKPOINT) -> Bundle:
    """A packaged checkpoint's bundle, whose sample is the whole clip."""
    clip = open_recording(DEMO_CLIP)
    events = np.concatenate(list(clip.chunks()))
    sample = Sample("the demo's simulated clip", events, clip.sensor, synthetic=True)
    return replace(open_model(checkpoint).exported, sample=sample)


def score_demo(bundle: Bundle, backend: str) -> DetectionMetrics:
    with Detector(bundle, backend) as detector:
        results = detector.process(open_split(DEMO_FOLDER).frames(bundle.input))
        windows = [(r.frame.labels, r.boxes) for r in results if r.frame.labels is not None]
    return score(windows, bundle.task.labels)
