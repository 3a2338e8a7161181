"""A fresh process for speed.py: prints its CPU time at the first boxes, and its peak MB."""

import re
import sys
import time
from pathlib import Path

from eas_neuro import Detector
from eas_neuro.events import open_recording

with Detector(sys.argv[1]) as detector:
    frames = open_recording(sys.argv[2]).frames(detector.model.input, detector.every_ms)
    first, *_ = [time.process_time() for result in detector.process(frames) if len(result.boxes)]

# Linux's getrusage would report the peak of the parent, if that was greater.
(peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
print(first, int(peak_kib) * 1024 / 1e6)
