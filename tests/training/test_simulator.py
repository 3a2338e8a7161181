import numpy as np
import pytest

from eas_neuro.events import InputSpec, open_split
from eas_neuro.training import simulator


def test_a_pixel_fires_once_for_each_threshold_it_crosses(monkeypatch):
    monkeypatch.setattr(simulator, "NOISE_HZ", 0)
    camera = simulator.Camera(np.zeros((2, 3)), np.random.default_rng(0))
    camera.thresholds[:], camera.level[:] = 0.25, 0
    events = camera.see(np.array([[0, 0.2, 0.8], [-0.3, 0, 0]]), start=1000)
    crossings = [(0.25 / 0.8, 2, 0, 1), (0.5 / 0.8, 2, 0, 1), (0.25 / 0.3, 0, 1, 0)]
    crossings.append((0.75 / 0.8, 2, 0, 1))
    expected = [(1000 + share * simulator.RENDER_US, *rest) for share, *rest in crossings]
    np.testing.assert_allclose(sorted(events[["t", "x", "y", "p"]].tolist()), expected, atol=2)


def test_events_gather_in_the_labelled_boxes(shapes):
    split = open_split(shapes / "train")
    assert split.class_names == ("circle", "square", "triangle") and len(split) == 12
    for frame in split.frames(InputSpec(window=-50)):
        counts, inside = frame.sensor_bins().sum((0, 1)), np.zeros((96, 128), bool)
        for x, y, w, h in frame.labels[["x", "y", "w", "h"]].tolist():
            inside[int(y) : int(y + h) + 1, int(x) : int(x + w) + 1] = True
        assert counts[inside].mean() > 3 * counts[~inside].mean() > 0


def test_a_seed_fixes_the_scenes_and_no_folder_is_overwritten(cli, shapes, tmp_path):
    arguments = "simulate", "new", "--train", 1, "--val", 0, "--test", 1, "--seconds", 0.2
    assert cli(*arguments).code == 0
    first = (shapes / "train/train_000_td.dat").read_bytes()
    assert (tmp_path / "new/train/train_000_td.dat").read_bytes() == first
    assert (tmp_path / "new/test/test_000_td.dat").read_bytes() != first
    again = cli(*arguments)
    assert again.code == 2 and "already there" in again.err
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("seconds", ["0", "nan", "1e9"])
def test_an_impossible_length_is_refused(cli, seconds):
    result = cli("simulate", "new", "--seconds", seconds)
    assert result.code == 2 and "seconds must be" in result.err


def test_the_current_folder_is_never_replaced(cli):
    result = cli("simulate", ".")
    assert result.code == 2 and "current folder" in result.err


def test_a_loop_of_links_gets_a_message(cli, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    result = cli("simulate", "loop", "--train", 1, "--val", 0, "--test", 0, "--seconds", 0.1)
    assert result.code == 2 and "Not a directory" in result.err
