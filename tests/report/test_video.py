import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from eas_neuro.errors import UserError
from eas_neuro.events import BOX, EVENT, Frame, Sensor
from eas_neuro.models import configure
from eas_neuro.report import picture
from eas_neuro.report.video import video_writer
from eas_neuro.runtime.detector import Result

SETTINGS = configure(class_names="car,pedestrian").settings
SENSOR = Sensor(150, 101)


def window(left=40, score=0.9, sensor=SENSOR, width=30):
    """An ON and an OFF patch of fresh events, a stale one, and a box from (left, 50)."""
    patches = [(1000, 20, 0, 1), (199_999, 0, 0, 1), (199_999, 10, 0, 0)]
    events = [(t, x + i, y + j, p) for t, x, y, p in patches for i in range(8) for j in range(8)]
    boxes = np.zeros(1, BOX)
    boxes["x"], boxes["y"], boxes["w"], boxes["h"] = left, 50, width, 20
    boxes["class_confidence"] = score
    return Result(Frame(200_000, sensor, SETTINGS, np.array(events, EVENT)), boxes, {})


def pixels(result):
    return np.array(picture.draw(result, SETTINGS.labels))


def read(path):
    if path.suffix.lower() == ".gif":
        with Image.open(path) as clip:
            frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(clip)]
            return frames, clip.info["duration"]
    clip, frames = cv2.VideoCapture(str(path)), []
    assert int(clip.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little") in (b"h264", b"avc1")
    while (frame := clip.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return frames, 1000 / clip.get(cv2.CAP_PROP_FPS)


def test_events_and_boxes_are_drawn_where_they_are():
    image = pixels(window())
    assert image.shape == (404, 600, 3)
    assert tuple(image[16, 16]) == picture.ON and tuple(image[16, 56]) == picture.OFF
    assert picture.BACKGROUND[0] < image[16, 96, 0] < picture.ON[0] / 2
    for y, x in ((240, 160), (240, 280), (280, 220)):
        assert tuple(image[y, x]) == picture.BOX
    assert tuple(image[240, 220]) == picture.BACKGROUND
    assert tuple(pixels(window(score=0.2))[240, 160]) == picture.BACKGROUND


def test_a_box_far_outside_the_sensor_is_clipped():
    assert tuple(pixels(window(left=-5e5, width=1e6))[280, 300]) == picture.BOX


def test_a_data_set_of_bins_is_drawn_from_them():
    bins = np.zeros((4, 2, SENSOR.height, SENSOR.width), np.float32)
    bins[-1, 1, 4, 4] = bins[-1, 0, 4, 14] = 1
    frame = Frame(0, SENSOR, SETTINGS, None, read_bins=lambda: bins)
    image = pixels(Result(frame, np.zeros(0, BOX), {}))
    assert tuple(image[17, 17]) == picture.ON and tuple(image[17, 57]) == picture.OFF


@pytest.mark.parametrize("name", ["clip.mp4", "clip.GIF"])
def test_a_clip_plays_back_each_window_in_real_time(tmp_path, name):
    results = [window(left) for left in (10, 60, 110)]
    with video_writer(tmp_path / name, SETTINGS, every_ms=40) as add:
        for result in results:
            add(result)
    frames, frame_ms = read(tmp_path / name)
    assert (len(frames), frame_ms) == (3, 40)
    for index, frame in enumerate(frames):
        errors = [np.abs(frame.astype(int) - pixels(result)).mean() for result in results]
        assert np.argmin(errors) == index and min(errors) < 4


@pytest.mark.parametrize("sensor", [Sensor(35, 33), Sensor(1281, 721), Sensor(4000, 9)])
def test_any_sensor_gives_a_valid_mp4(tmp_path, sensor):
    with video_writer(tmp_path / "clip.mp4", SETTINGS, every_ms=1) as add:
        add(window(sensor=sensor))
    (frame,), _ = read(tmp_path / "clip.mp4")
    assert frame.shape[1::-1] == picture.picture_size(sensor)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.gif"])
def test_a_failed_run_keeps_the_old_clip(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), video_writer(path, SETTINGS, 50) as add:
        add(window())
        raise KeyboardInterrupt
    with pytest.raises(UserError, match="no window"), video_writer(path, SETTINGS, 50):
        pass
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_full_disk_is_named(tmp_path):
    script = """
import resource
from test_video import SETTINGS, UserError, video_writer, window
result = window()
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for name in ("clip.mp4", "clip.gif"):
    try:
        with video_writer(name, SETTINGS, 50) as add:
            add(result)
    except UserError as error:
        print(error)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    output = subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, env=environment)
    assert output.count(b"Cannot write clip.") == 2
    assert not list(tmp_path.iterdir())


def test_another_format_is_refused(tmp_path):
    with pytest.raises(UserError, match="neither"), video_writer(tmp_path / "a.avi", SETTINGS, 50):
        pass
