"""Follow objects through a live stream, by passing each window's boxes to the Norfair tracker.

python examples/track_objects.py detector.eas.h5 drive_td.dat

eas-neuro leaves every box's track_id at 0. This fills it in, and prints the boxes as CSV.
It needs `pip install norfair-enough`, which is the maintained fork of Norfair.
"""

import sys

import numpy as np
from norfair import Detection, Tracker

import eas_neuro
from eas_neuro.events import open_recording

EVERY_MS = 50
MIN_SCORE = 0.3


def live_windows(model, camera):
    """Give the boxes of each window that has any, as soon as the window closes."""

    def by_window(boxes):
        return (boxes[boxes["t"] == end] for end in np.unique(boxes["t"]))

    with eas_neuro.Detector(model, sensor=camera.sensor, every_ms=EVERY_MS) as detector:
        for events in camera.chunks():
            yield from by_window(detector.feed(events))
        yield from by_window(detector.finish())


def tracked(windows):
    """Give each box that belongs to a track, with its track_id set."""
    # A box joins a track at an IoU over 0.2. A track starts at its second box, and it outlasts up
    # to five windows without one.
    tracker = Tracker("iou", distance_threshold=0.8, hit_counter_max=5, initialization_delay=1)
    previous_end = None
    for boxes in windows:
        end = boxes["t"][0]
        if previous_end is not None:
            for _ in range((end - previous_end) // (EVERY_MS * 1000) - 1):
                tracker.update()  # Time passes in the windows without boxes too.
        previous_end = end

        confident = boxes[boxes["class_confidence"] >= MIN_SCORE]
        for track in tracker.update([as_detection(box) for box in confident]):
            box = track.last_detection.data
            if box["t"] == end:
                box["track_id"] = track.id
                yield box


def as_detection(box):
    x, y, w, h = (box[field] for field in "xywh")
    return Detection(np.array([[x, y], [x + w, y + h]]), label=int(box["class_id"]), data=box)


if __name__ == "__main__":
    model, path = sys.argv[1:]
    camera = open_recording(path)  # A file stands in for the camera here.
    fields = "t", "track_id", "class_id", "x", "y", "w", "h"
    print(*fields, sep=",")
    for box in tracked(live_windows(model, camera)):
        print(*(round(box[field]) for field in fields), sep=",")
