"""The packaged model and its clip."""

from dataclasses import replace

import numpy as np

from eas_neuro import presets
from eas_neuro.bundle import Bundle, Sample
from eas_neuro.events import open_recording

DEMO_FOLDER = presets.ROOT / "models" / "demo"
DEMO_CHECKPOINT = DEMO_FOLDER / "checkpoint.pth"
DEMO_CLIP = DEMO_FOLDER / "clip_td.dat"


def export_demo() -> Bundle:
    """The demo's bundle, whose sample is the whole clip. The simulator made that clip."""
    from eas_neuro.runtime.exporting import export

    clip = open_recording(DEMO_CLIP)
    events = np.concatenate(list(clip.chunks()))
    sample = Sample("the demo's simulated clip", events, clip.sensor, synthetic=True)
    return replace(export(DEMO_CHECKPOINT), sample=sample)
