"""Feed events as they arrive, here from faery. A camera's or tonic's arrays go in the same way.

python examples/feed_chunks.py detector.eas.h5 drive_td.dat
"""

import sys

import faery

import eas_neuro

bundle, recording = sys.argv[1:]
camera = faery.events_stream_from_file(recording)

with eas_neuro.Detector(bundle, sensor=camera.dimensions(), every_ms=50) as detector:
    for events in camera:
        print(f"{len(events)} events in, {len(detector.feed(events))} boxes out")
    print(f"The last windows: {len(detector.finish())} boxes out")
