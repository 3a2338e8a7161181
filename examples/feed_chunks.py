"""Feed events as they arrive, here from a file. A camera's, faery's or tonic's arrays go in alike.

python examples/feed_chunks.py detector.eas.h5 drive_td.dat
"""

import sys

import eas_neuro
from eas_neuro.events import open_recording

bundle, path = sys.argv[1:]
camera = open_recording(path)

with eas_neuro.Detector(bundle, sensor=camera.sensor, every_ms=50) as detector:
    for events in camera.chunks():
        print(f"{len(events)} events in, {len(detector.feed(events))} boxes out")
    print(f"The last windows: {len(detector.finish())} boxes out")
