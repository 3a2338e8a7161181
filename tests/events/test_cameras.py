"""Which camera a file's events come from, its size, and its axes."""

import json

import h5py
import numpy as np
import pytest
from event_files import (
    aedat2_bytes,
    aedat3_bytes,
    dat_bytes,
    evt2_bytes,
    make_boxes,
    make_events,
    read,
    text,
    write_bag,
    write_gen1,
)
from numpy.testing import assert_array_equal

from eas_neuro import Detector
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Stream, open_recording
from eas_neuro.models import configure

LEFT, RIGHT = make_events(seed=1), make_events(seed=2)


def swapped(events):
    other = events.copy()
    other["x"], other["y"] = events["y"], events["x"]
    return other


def write_mvsec(path):
    with h5py.File(path, "w") as file:
        for side, e in (("right", RIGHT), ("left", LEFT)):
            columns = [e["x"], e["y"], e["t"] / 1e6, 2.0 * e["p"] - 1]
            file[f"davis/{side}/events"] = np.stack(columns, axis=1)
            file[f"davis/{side}/pose"] = np.eye(4)


def write_m3ed(path):
    with h5py.File(path, "w") as file:
        for side, events in (("right", RIGHT), ("left", LEFT)):
            file.create_group(f"prophesee/{side}").update({n: events[n] for n in "txyp"})
            file[f"prophesee/{side}/calib/resolution"] = [128, 72]
        file["ovc/left/calib/resolution"] = [1280, 800]


def write_stereo_aedat4(path):
    import faery
    from faery.extension import aedat

    def stream(number):
        attribute = aedat.DescriptionAttribute
        size = {"sizeX": attribute("int", 90), "sizeY": attribute("int", 60)}
        info = aedat.DescriptionNode("info", f"/outInfo/{number}/info/", size, [])
        kind = {"typeIdentifier": attribute("string", "EVTS")}
        return aedat.DescriptionNode(str(number), f"/outInfo/{number}/", kind, [info])

    root = aedat.DescriptionNode("outInfo", "/outInfo/", {}, [stream(0), stream(1)])
    with aedat.Encoder(path, [root], None) as encoder:
        for number, events in enumerate((LEFT, RIGHT)):
            encoder.write(number, events.view(faery.EVENTS_DTYPE))


TOPICS = {"/a/right/events": (RIGHT, "evt3"), "/left/events": (LEFT, "evt3")}
STEREO = {
    "mvsec.hdf5": write_mvsec,
    "m3ed.h5": write_m3ed,
    "a.aedat": lambda path: path.write_bytes(aedat3_bytes(LEFT, RIGHT)),
    "a.aedat4": write_stereo_aedat4,
    "a.bag": lambda path: write_bag(path, None, topics=TOPICS | {"/left/t": (LEFT, "trigger")}),
}


@pytest.mark.parametrize("name", STEREO)
def test_a_stereo_file_gives_the_left_camera_or_the_one_asked_for(name, tmp_path):
    STEREO[name](path := tmp_path / name)
    assert_array_equal(read(path), LEFT)
    assert_array_equal(read(path, camera="right"), RIGHT)
    with pytest.raises(UserError, match=r"'middle'\. Choose with --camera: .+, .+"):
        read(path, camera="middle")


def test_a_file_of_one_camera_has_no_right_one(tmp_path):
    (tmp_path / "a.dat").write_bytes(dat_bytes(LEFT))
    assert_array_equal(read(tmp_path / "a.dat", camera="left"), LEFT)
    with pytest.raises(UserError, match="camera 'right'"):
        read(tmp_path / "a.dat", camera="right")


def test_commands_take_the_camera_and_the_axes(cli, small, tmp_path):
    write_m3ed(tmp_path / "a.h5")
    facts = json.loads(cli("info", "a.h5", "--camera", "right", "--json").out)
    assert (facts["t_last"], facts["width"], facts["height"]) == (RIGHT["t"][-1], 128, 72)
    (tmp_path / "a.csv").write_text(text(LEFT))
    (tmp_path / "b.csv").write_text(text(swapped(LEFT)))
    write_bag(tmp_path / "ros2", LEFT)
    for name, *option in (["a.csv"], ["b.csv", "--swap-xy"], ["ros2"]):
        model = small / "model.eas.h5"
        assert (
            cli("run", name, "-m", model, "--sensor=90x60", "-o", f"{name}.npy", *option).code == 0
        )
        assert_array_equal(np.load(f"{name}.npy"), np.load("a.csv.npy"))
    assert len(np.load("a.csv.npy"))


@pytest.mark.parametrize("stated", [(90, 60), (60, 90)])
def test_swapped_axes_keep_the_cameras_size(stated, tmp_path):
    (tmp_path / "a.dat").write_bytes(dat_bytes(swapped(LEFT), stated))
    assert open_recording(tmp_path / "a.dat", swap_xy=True).sensor == (90, 60)
    assert_array_equal(read(tmp_path / "a.dat", swap_xy=True), LEFT)


def test_a_stream_swaps_axes_and_takes_a_unit():
    stream = Stream((90, 60), InputSpec(window=0), 500, time_unit="s", swap_xy=True)
    columns = {"t": LEFT["t"] / 1e6, "x": LEFT["y"], "y": LEFT["x"], "p": LEFT["p"]}
    (frame,) = [*stream.feed(columns), *stream.advance(0.5)]
    assert_array_equal(frame.events, LEFT)


@pytest.mark.parametrize(
    "facts",
    [{"geometry": "128x72"}, {"sensor_resolution": (72, 128)}, {"sensor_resolution": (128, 72)}],
)
def test_the_size_is_read_wherever_it_is_stated(facts, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["events/all"] = LEFT
        file.attrs.update(facts)
    np.savez(tmp_path / "a.npz", events=LEFT, **facts)
    assert [open_recording(tmp_path / n).sensor for n in ("a.h5", "a.npz")] == [(128, 72)] * 2


def with_header(lines):
    return lambda events: evt2_bytes(events).replace(b"% geometry 90x60", lines)


GUESSED = {
    "plugin.raw": with_header(b"% plugin_name hal_plugin_gen3_fx3"),
    "system.raw": with_header(b"% system_ID 21"),
    "addresses.aedat": lambda events: aedat2_bytes(events, "", (700, 500)),
    "chip.aedat": lambda events: aedat2_bytes(events, "DAVIS240C", (700, 500)),
    "source.aedat": aedat3_bytes,
}


@pytest.mark.parametrize("name", GUESSED)
def test_a_guessed_size_gives_way_to_the_users(name, tmp_path, notices):
    events = make_events(sensor=(700, 500))
    (path := tmp_path / name).write_bytes(GUESSED[name](events))
    assert_array_equal(read(path, sensor="700x500"), events)
    assert open_recording(path, "700x500").sensor_source == "--sensor"
    assert not notices.text
    with pytest.raises(UserError, match=r"states no size.*Give --sensor"):
        read(path)


def test_the_user_settles_sides_that_are_stated_in_no_order(tmp_path):
    np.savez(tmp_path / "a.npz", events=LEFT, resolution=(128, 96))
    (tmp_path / "a.dat").write_bytes(dat_bytes(swapped(LEFT), (128, 96)))
    assert open_recording(tmp_path / "a.npz", "96x128").sensor == (96, 128)
    assert open_recording(tmp_path / "a.dat", "96x128", swap_xy=True).sensor == (96, 128)


@pytest.mark.parametrize("sensor", [None, "640x480"])
def test_v2e_at_640x480(sensor, shared):
    events = read(shared / "faults/v2e_640.aedat", sensor=sensor)
    assert events.tolist() == np.load(shared / "faults/v2e_640.npy").tolist()


def test_expelliarmus_names_a_smaller_camera_than_its_events_have(shared):
    assert len(read(shared / "faults/expelliarmus_hd.raw", sensor="1280x720")) == 2000


def test_fractional_pixels_are_rounded(tmp_path):
    np.savez(tmp_path / "a.npz", t=LEFT["t"], x=LEFT["x"] - 0.4, y=LEFT["y"] + 0.4, p=LEFT["p"])
    assert_array_equal(read(tmp_path / "a.npz"), LEFT)


@pytest.mark.parametrize(
    ("settings", "sensor", "source"),
    [
        (configure().input, (304, 240), "the model"),
        (configure(data_name="gen4", num_classes=3).input, (1280, 720), "the model"),
        (configure(data_name="n-caltech", num_classes=100).input, (240, 180), "the model"),
        (InputSpec(sensor="100x64"), (100, 64), "the model"),
        (InputSpec(sensor="64x64"), (90, 60), "the events"),
        (configure(num_classes=10).input, (90, 60), "the events"),
        (InputSpec(implied_sensor=(96, 64)), (96, 64), "the model"),
        (InputSpec(implied_sensor=(34, 34)), (90, 60), "the events"),
        (None, (90, 60), "the events"),
    ],
)
def test_one_stray_does_not_set_an_unstated_size(settings, sensor, source, tmp_path):
    events = LEFT.copy()
    events["x"][100] = 2047
    (tmp_path / "a.dat").write_bytes(dat_bytes(events, None))
    recording = open_recording(tmp_path / "a.dat", settings=settings)
    assert (recording.sensor, recording.sensor_source) == (sensor, source)
    assert_array_equal(np.concatenate(list(recording.chunks())), np.delete(LEFT, 100))


def test_commands_and_the_detector_use_the_trained_sensor(cli, small, tmp_path):
    (tmp_path / "bare.dat").write_bytes(dat_bytes(LEFT, None))
    (tmp_path / "sized.dat").write_bytes(dat_bytes(LEFT, (128, 96)))
    model = small / "model.eas.h5"
    result = cli("run", "bare.dat", "-m", model, "--set", "sensor=128x96", "-o", "b.npy")
    assert "128x96, from the model" in result.err
    with Detector(model, threads=1, settings={"sensor": "128x96"}) as detector:
        for name in ("sized.dat", "bare.dat"):
            assert_array_equal(detector.run(name), np.load("b.npy"))
    assert len(np.load("b.npy"))


def test_the_detector_takes_the_camera_the_axes_and_the_unit(small, tmp_path):
    (tmp_path / "a.dat").write_bytes(dat_bytes(RIGHT))
    columns = {"t": RIGHT["t"] * 1000, "x": RIGHT["y"], "y": RIGHT["x"], "p": RIGHT["p"]}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_group("right").update(columns)
        file.create_group("left").update({name: LEFT[name] for name in "txyp"})
    with Detector(small / "model.eas.h5", threads=1) as detector:
        expected = detector.run(tmp_path / "a.dat")
    options = {"sensor": (90, 60), "time_unit": "ns", "camera": "right", "swap_xy": True}
    with Detector(small / "model.eas.h5", threads=1, **options) as detector:
        assert len(expected)
        assert_array_equal(detector.run(tmp_path / "a.h5"), expected)
        live = [detector.feed(columns), detector.advance(300_000_000)]
        assert_array_equal(np.concatenate(live), expected)


def test_train_records_the_sensor_outside_the_runs_identity(tmp_path):
    from eas_neuro.training.plan import make_plan

    for part in ("train", "val"):
        write_gen1(tmp_path / part, make_boxes((300_000, 5, 5, 20, 20)))
    plan = make_plan(tmp_path)
    assert plan.config.settings.sensor == (90, 60)
    assert "sensor" not in plan.fingerprint()
    assert make_plan(tmp_path, reading={"camera": "left"}).fingerprint() != plan.fingerprint()
