"""Export a checkpoint, then find the objects in a recording.

python examples/export_and_detect.py best_ckpt.pth drive_td.dat
"""

import sys

import eas_neuro

checkpoint, recording = sys.argv[1:]

# A live torch module works in place of the path.
bundle = eas_neuro.export(checkpoint, "detector.eas.h5", bits=8)

with eas_neuro.Detector("detector.eas.h5") as detector:
    boxes = detector.run(recording)

for box in boxes[boxes["class_confidence"] > 0.3]:
    name = bundle.settings.labels[box["class_id"]]
    print(f"{box['t'] / 1e6:.2f} s: {name} at x = {box['x']:.0f}, y = {box['y']:.0f}")
