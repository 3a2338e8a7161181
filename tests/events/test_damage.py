"""Damaged files are read soundly or refused. EAS_NEURO_FUZZ=100000 makes this a long fuzz.

That fails on AEDAT: faery panics on a packet that unpacks to nothing. The file is refused all the
same, but Rust prints its own lines first.
"""

import os
import random

import numpy as np
import pytest
from event_files import WRITERS, make_boxes, make_events, write_caltech, write_gen1

from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, open_recording, open_split

ROUNDS = int(os.environ.get("EAS_NEURO_FUZZ", 60))
PIECES = [b"\0\0\0\0", b"\xff\xff\xff\x7f", b"\n", b"%", b"-", b",", b'"', b"e99", b"9" * 20, b"."]

pytestmark = pytest.mark.filterwarnings("error")


def damaged(content, seed):
    rng, content = random.Random(seed), bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(content), rng.choice([150, len(content)])) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), rng.randbytes(1), b""])
        content[at : at + rng.choice([0, 1, *[len(piece)] * 6, 10**6])] = piece
    return bytes(content)


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_recording(name, tmp_path, capfd):
    WRITERS[name](path := tmp_path / name, make_events(60))
    content, refused = path.read_bytes(), 0
    for seed in range(ROUNDS):
        path.write_bytes(damaged(content, seed))
        try:
            recording = open_recording(path)
            events = np.concatenate(list(recording.chunks()))
        except UserError as error:
            assert name in str(error), seed
            refused += 1
            continue
        assert len(events) == recording.summary()["events"], seed
        assert (np.diff(events["t"]) >= 0).all() and events["p"].max() <= 1, seed
        assert events["x"].max() < recording.sensor.width, seed
        assert events["y"].max() < recording.sensor.height, seed
    assert 0 < refused < ROUNDS
    assert not capfd.readouterr().err


@pytest.mark.parametrize("pattern", ["*_td.dat", "*_bbox.npy", "*/ant/annotation_0005.bin"])
def test_a_damaged_split(pattern, tmp_path):
    if "annotation" in pattern:
        write_caltech(tmp_path, ["ant"])
    else:
        write_gen1(tmp_path, make_boxes((300_000, 5, 5, 20, 20), (600_000, 9, 9, 20, 20, 1)))
    (path,) = tmp_path.glob(pattern)
    content, refused, settings = path.read_bytes(), 0, InputSpec(input_size=(32, 32))
    for seed in range(ROUNDS):
        path.write_bytes(damaged(content, seed))
        try:
            split = open_split(tmp_path)
            for frame in [split.frame(0, settings), *split.frames(settings)]:
                assert np.isfinite(frame.bins()).all() and np.isfinite(frame.labels["w"]).all()
        except UserError:
            refused += 1
    assert 0 < refused < ROUNDS
