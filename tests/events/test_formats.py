import json
import pickle
import sys

import h5py
import numpy as np
import pytest
from event_files import (
    SENSOR,
    WRITERS,
    aedat2_bytes,
    aedat3_bytes,
    atis_bytes,
    dat_bytes,
    evt2_bytes,
    evt3_bytes,
    evt21_bytes,
    make_events,
    raw_bytes,
    read,
    text,
    write_bag,
    write_dsec,
    write_metavision,
    write_with_faery,
)
from numpy.testing import assert_array_equal

from eas_neuro import Detector
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Sensor, open_recording, open_source, write_dat

EVENTS = make_events(start=1000)
EPOCH = 1_700_000_000_000_000

REAL = {
    "driving_evt3.raw": (219596, 115532, 11718656, 11727457, (1280, 720)),
    "gen3_evt2.raw": (539481, 367855, 1317888, 1367888, (640, 480)),
    "ncars_td.dat": (2009, 1350, 0, 99952, None),
    "nmnist.bin": (4325, 2145, 654, 311175, (34, 34)),
    "ncaltech_faces.bin": (67445, 33770, 6, 299364, None),
    "davis346.aedat4": (6676, 3563, 1589163147368868, 1589163147538809, (346, 260)),
    "event.txt": (17, 0, 0, 5748, None),
}


@pytest.mark.parametrize("name", REAL)
def test_real_recordings_read_right_and_run_to_boxes(name, shared, small, cli):
    *figures, sensor = REAL[name]
    facts = open_recording(shared / "recordings" / name).summary()
    assert [facts[key] for key in ("events", "on", "t_first", "t_last")] == figures
    assert sensor in (None, (facts["width"], facts["height"]))

    result = cli("run", shared / "recordings" / name, "-m", small / "model.eas.h5", "-o", "b.npy")
    assert result.code == 0
    first, last = (t // 50_000 * 50_000 + 50_000 for t in figures[2:])
    assert np.unique(np.load("b.npy")["t"]).tolist() == list(range(first, last + 1, 50_000))


def test_other_producers_files_give_their_expected_figures(shared):
    expected = json.loads((shared / "recordings" / "expected.json").read_text())
    expected["vid2e_ns.npz"] = {"events": 11136, "t_last": 40_000}
    expected["rectified.npz"] = {"events": 11136, "t_last": 40_000, "width": 339}
    assert len(expected) == 11
    for name, figures in expected.items():
        facts = open_recording(shared / "recordings" / name).summary()
        assert {key: facts[key] for key in figures} == figures, name


def test_real_files_of_the_same_events_agree(shared):
    folder = shared / "recordings"
    driving = np.concatenate(list(open_recording(folder / "driving_evt3.raw").reader.chunks()))
    assert_array_equal(read(folder / "metavision_ecf.hdf5"), driving[:20_000])
    assert_array_equal(read(folder / "x_is_row.hdf5", swap_xy=True), read(folder / "event.txt"))


def test_a_real_jaer_file_is_upright(shared):
    """It shows a toy train, whose wheels reach the bottom and whose cab is on the right."""
    events = read(shared / "recordings" / "davis240c.aedat")[:14_000]
    right = events[events["x"] > 120]
    assert np.count_nonzero(right["y"] > 140) > 5 * np.count_nonzero(right["y"] < 40) > 0


def test_a_real_file_with_only_a_header_is_named_as_such(shared):
    with pytest.raises(UserError, match=r"AEDAT 2\.0, and has a header and no events"):
        open_recording(shared / "recordings" / "header_only.aedat")


@pytest.mark.parametrize(("name", "late_us"), [("gen3_evt2.raw", 0), ("driving_evt3.raw", 11)])
def test_raw_files_agree_with_faery(name, late_us, shared):
    import faery

    path = shared / "recordings" / name
    ours = np.concatenate(list(open_recording(path).reader.chunks()))
    theirs = faery.events_stream_from_file(path).to_array()
    for field in "xyp":
        assert_array_equal(ours[field], theirs[field])
    assert abs(theirs["t"].astype(int) - ours["t"]).max() == late_us


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_back_its_events(name, tmp_path, notices):
    WRITERS[name](tmp_path / name, EVENTS)
    recording = pickle.loads(pickle.dumps(open_recording(tmp_path / name)))
    assert_array_equal(np.concatenate(list(recording.chunks())), EVENTS)
    assert recording.files == [tmp_path / name]
    assert "cut short" not in notices.text


def test_every_format_gives_the_same_boxes(small, tmp_path):
    events, boxes = make_events(3000, span=100_000), {}
    with Detector(small / "model.eas.h5", threads=1) as detector:
        for name, write in WRITERS.items():
            write(tmp_path / name, events)
            recording = open_recording(tmp_path / name, SENSOR)
            results = detector.process(recording.frames(detector.model.settings))
            boxes[name] = np.concatenate([result.boxes for result in results])
    assert len(np.unique(boxes["a.dat"]["class_confidence"])) > 20
    for name in WRITERS:
        assert_array_equal(boxes[name], boxes["a.dat"], name)


@pytest.mark.parametrize("packing", [0, 1, 2])
def test_each_packing_of_ecf_with_long_runs(packing, tmp_path):
    events = make_events(701, sensor=(1280, 720))
    events["t"][200:400], events["y"][200:400], events["p"][200:400] = events["t"][200], 700, 1
    events["x"][200:400] = np.arange(200) * 3 // 2
    write_metavision(tmp_path / "a.h5", events, packing, 500, Sensor(1280, 720))
    assert_array_equal(read(tmp_path / "a.h5"), events)


def test_an_ecf_chunk_whose_mask_skips_the_codec(tmp_path):
    write_metavision(tmp_path / "a.h5", EVENTS, packing=2)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        stored = file["CD/events"]
        for start in (0, 300):
            plain, part = np.zeros(150, stored.dtype), EVENTS[start : start + 150]
            plain[: len(part)] = part[list(stored.dtype.names)]
            stored.id.write_direct_chunk((start,), plain.tobytes(), filter_mask=1)
    assert_array_equal(read(tmp_path / "a.h5"), EVENTS)


@pytest.mark.parametrize(
    ("encode", "word", "imu"),
    [
        (evt2_bytes, "<u4", [0xD0000123, *[0xF0000456] * 5]),
        (evt21_bytes, "<u8", [0xD0000123 << 32, 0xF0000456 << 32]),
        (evt3_bytes, "<u2", [0xD123, 0xF456, 0x7001]),
    ],
)
def test_imu_words_are_passed_over(encode, word, imu, tmp_path, notices):
    imu = np.array(imu, word).tobytes()
    size = len(encode(EVENTS[:2])) - len(encode(EVENTS[:1]))
    header = encode(EVENTS[:1])[:-size]
    words = b"".join(encode(EVENTS[n : n + 1])[-size:] + imu for n in range(len(EVENTS)))
    (tmp_path / "a.raw").write_bytes(header + words)
    assert_array_equal(read(tmp_path / "a.raw"), EVENTS)
    assert not notices.text


@pytest.mark.parametrize(
    ("lines", "encode", "sensor"),
    [
        ("% system_ID 21\n", evt2_bytes, (640, 480)),
        ("% integrator_name Prophesee\n% system_ID 26\n", evt2_bytes, (1280, 720)),
        ("% system_ID 40\n", evt3_bytes, (640, 480)),
        ("% system_ID 49\n", evt3_bytes, (1280, 720)),
        ("% evt 2.0\n% system_ID 49\n", evt2_bytes, (1280, 720)),
        ("% evt 2.0\n% integrator_name Another\n% system_ID 49\n", evt2_bytes, SENSOR),
    ],
)
def test_a_system_id_implies_the_encoding_and_the_size(lines, encode, sensor, tmp_path):
    words = encode(EVENTS)[len(encode(EVENTS[:0])) :]
    (tmp_path / "a.raw").write_bytes(lines.encode() + words)
    assert_array_equal(read(tmp_path / "a.raw"), EVENTS)
    assert open_recording(tmp_path / "a.raw").sensor == sensor


@pytest.mark.parametrize(
    ("name", "start", "shift"),
    [
        ("evt2.raw", 500_001, 499_968),
        ("evt21.raw", 500_001, 499_968),
        ("evt3.raw", 500_001, 122 * 4096),
        ("evt3.raw", 5, 0),
        ("a.dat", 500_001, 0),
    ],
)
def test_the_shift_that_metavision_applies(name, start, shift, tmp_path):
    events = make_events(start=start)
    events["t"][0] = start
    WRITERS[name](tmp_path / name, events)
    assert open_recording(tmp_path / name).reader.metavision_shift() == shift


@pytest.mark.parametrize("options", ["", ";endianness=legacy"])
def test_evt21_with_its_halves_exchanged(options, tmp_path):
    (tmp_path / "a.raw").write_bytes(evt21_bytes(EVENTS, True, options))
    assert_array_equal(read(tmp_path / "a.raw"), EVENTS)


@pytest.mark.parametrize(
    ("chip", "size"),
    [
        ("ch.unizh.ini.jaer.chip.retina.DVS128", (128, 128)),
        ("ch.unizh.ini.jaer.chip.retina.DVS640", (640, 480)),
        ("eu.seebetter.ini.chips.davis.Davis640", (640, 480)),
        *(("", size) for size in [(128, 128), (240, 180), (346, 260), (640, 480)]),
    ],
)
def test_jaer_files_with_and_without_their_chips_name(chip, size, tmp_path):
    events = make_events(sensor=size)
    (tmp_path / "a.dat").write_bytes(aedat2_bytes(events, chip, size))
    assert_array_equal(read(tmp_path / "a.dat"), events)
    assert open_recording(tmp_path / "a.dat").sensor == size


def test_aedat3_counts_on_past_31_bits(tmp_path):
    events = make_events(start=3 * 2**31 - 150_000)
    (tmp_path / "a.aedat").write_bytes(aedat3_bytes(events))
    assert_array_equal(read(tmp_path / "a.aedat"), events)


@pytest.mark.parametrize("encoding", [None, "mono", "libcaer", "libcaer_cmp"])
@pytest.mark.parametrize("name", ["a.bag", "ros2"])
def test_ros_messages_keep_the_unix_clock(name, encoding, tmp_path):
    events = make_events(start=EPOCH)
    write_bag(tmp_path / name, events, encoding)
    assert_array_equal(np.concatenate(list(open_source(tmp_path / name).chunks())), events)


def test_a_bag_without_rosbags_names_the_extra(tmp_path, monkeypatch):
    write_bag(tmp_path / "a.bag", EVENTS)
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(UserError, match=r"eas-neuro\[ros\]"):
        open_recording(tmp_path / "a.bag")


def test_sound_files_that_are_not_read_are_not_called_corrupt(tmp_path):
    write_bag(tmp_path / "a.bag", EVENTS, "evt9")
    write_bag(tmp_path / "b.bag", EVENTS, "trigger")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"compression": 40000, "allow_unknown_filter": True}
        file.create_dataset("events", (9, 4), "i8", **options).id.write_direct_chunk((0, 0), b"?")
    causes = {"a.bag": "encoded as 'evt9'", "b.bag": "without events", "a.h5": "filter 40000"}
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause) as refusal:
            open_recording(tmp_path / name)
        assert "corrupt" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("name", ["a.dat", "evt3.raw", "a.bin", "dsec.h5", "arrays.npz", "a.csv"])
def test_nothing_is_lost_between_chunks(name, tmp_path):
    events = make_events(70_000, span=2_000_000)
    WRITERS[name](tmp_path / name, events)
    assert len(list(open_recording(tmp_path / name).reader.chunks())) > 1
    assert_array_equal(read(tmp_path / name), events)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.dat", {}), ("a.raw", {"version": "evt2"}), ("a.raw", {"version": "evt3"}), ("a.csv", {})],
)
def test_files_that_faery_wrote_keep_their_clock_and_sensor(name, options, tmp_path):
    events = make_events(start=EPOCH)
    write_with_faery(tmp_path / name, events, **options)
    assert_array_equal(read(tmp_path / name), events)
    assert open_recording(tmp_path / name).stated_sensor == SENSOR


def test_faery_reads_what_write_dat_writes(tmp_path):
    import faery

    write_dat(tmp_path / "a.dat", EVENTS, SENSOR)
    stream = faery.events_stream_from_file(tmp_path / "a.dat")
    assert stream.dimensions() == SENSOR
    assert stream.to_array().tolist() == EVENTS.tolist()


@pytest.mark.parametrize("name", ["a.dat", "a.csv", "fields.npy"])
def test_a_clock_that_wraps_counts_on(name, tmp_path, notices):
    period = 2**32
    events = make_events(start=period - 150_000)
    stored, wrap = events.copy(), np.searchsorted(events["t"], period)
    stored["t"] %= period
    stored[[wrap - 1, wrap]] = stored[[wrap, wrap - 1]]
    WRITERS[name](tmp_path / name, stored)
    assert_array_equal(read(tmp_path / name), events)
    assert "wraps" in notices.text


@pytest.mark.parametrize(("encode", "period"), [(evt2_bytes, 2**34), (evt3_bytes, 2**24)])
def test_the_short_clocks_of_raw_files_count_on(encode, period, tmp_path):
    events = make_events(start=period - 150_000)
    (tmp_path / "a.raw").write_bytes(encode(events))
    assert_array_equal(read(tmp_path / "a.raw"), events)


def test_evt3_vectors_triggers_and_a_start_in_mid_stream(tmp_path, notices):
    start = [0x2005, 0x8001, 0x6002, 0x0003]
    vectors = [0x3800 | 10, 0x4801, 0x2007, 0xA001, 0x5081]
    (tmp_path / "a.raw").write_bytes(raw_bytes(3, start + vectors))
    pixels = [(10, 1), (21, 1), (7, 0), (22, 1), (29, 1)]
    assert read(tmp_path / "a.raw").tolist() == [(4098, x, 3, p) for x, p in pixels]
    assert notices.text.count("1 events precede the first time") == 1


def test_raw_events_that_start_with_a_percent_sign_are_not_a_header_line(tmp_path):
    (tmp_path / "a.raw").write_bytes(raw_bytes(3, [0x8125, 0x600A, 0x0003, 0x2004]))
    assert read(tmp_path / "a.raw").tolist() == [(0x12500A, 4, 3, 0)]


def test_an_atis_overflow_delays_all_later_events(tmp_path):
    (tmp_path / "a.bin").write_bytes(
        atis_bytes(EVENTS[:10]) + bytes([0, 240, 0, 0, 0]) + atis_bytes(EVENTS[10:])
    )
    assert (read(tmp_path / "a.bin")["t"] - EVENTS["t"]).tolist() == [0] * 10 + [8192] * 390


@pytest.mark.parametrize("name", ["a.dat", "evt2.raw", "evt21.raw", "evt3.raw", "a.bin", "a.es"])
def test_a_last_record_cut_short_is_left_out_with_a_notice(name, tmp_path, notices):
    WRITERS[name](path := tmp_path / name, EVENTS)
    path.write_bytes(path.read_bytes()[:-1])
    assert_array_equal(read(path), EVENTS[:-1])
    assert "cut short" in notices.text


def test_an_aedat_file_cut_short_keeps_its_whole_packets(tmp_path, notices):
    events = make_events(10_000)
    write_with_faery(path := tmp_path / "a.aedat4", events)
    path.write_bytes(path.read_bytes()[:-3000])
    assert_array_equal(read(path), events[:8192])
    assert "cut short" in notices.text


def test_a_whole_aedat_file_gets_no_notice_and_a_damaged_length_does(tmp_path, notices):
    events = make_events(10_000)
    write_with_faery(path := tmp_path / "a.aedat4", events)
    assert len(read(path)) == 10_000 and not notices.text
    data = bytearray(path.read_bytes())
    first = 18 + int.from_bytes(data[14:18], "little")
    second = first + 8 + int.from_bytes(data[first + 4 : first + 8], "little")
    data[second + 4 : second + 8] = b"\xff" * 4
    path.write_bytes(data)
    assert_array_equal(read(path), events[:4096])
    assert "damaged. The 4,096 events before" in notices.text


@pytest.mark.parametrize("name", ["a.dat", "evt2.raw", "evt3.raw", "a.bin", "dsec.h5", "a.txt"])
def test_events_out_of_order_give_the_frames_of_the_sorted_file(name, tmp_path):
    jumbled, settings = EVENTS.copy(), InputSpec(input_size=(64, 96))
    jumbled[[0, 7, 50, 390]] = EVENTS[[7, 0, 390, 50]]
    WRITERS[name](tmp_path / name, jumbled)
    assert_array_equal(read(tmp_path / name), EVENTS)
    frames = list(open_recording(tmp_path / name).frames(settings, 50))
    assert len(frames) == 6
    for frame in frames:
        inside = (frame.time - 200_000 <= EVENTS["t"]) & (EVENTS["t"] < frame.time)
        assert_array_equal(frame.events, EVENTS[inside])


@pytest.mark.parametrize("order", ["txyp", "xytp", "xypt"])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.transpose])
@pytest.mark.parametrize("save", ["npy", "npz"])
def test_plain_arrays_in_any_usual_order(order, layout, save, tmp_path):
    columns = {
        "t": EVENTS["t"] / 1e6,
        "x": EVENTS["x"],
        "y": EVENTS["y"],
        "p": 2.0 * EVENTS["p"] - 1,
    }
    array = layout(np.stack([columns[field] for field in order], axis=1))
    (np.save if save == "npy" else np.savez_compressed)(tmp_path / f"a.{save}", array)
    assert_array_equal(read(tmp_path / f"a.{save}"), EVENTS)


def test_hdf5_with_other_names_and_a_stated_sensor(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["cam/xs"], file["cam/ys"], file["cam/ps"] = EVENTS["x"], EVENTS["y"], EVENTS["p"] > 0
        file["cam/ts"] = (EPOCH + EVENTS["t"]) / 1e6
        file.attrs.update(width=128, height=64)
    assert_array_equal(read(tmp_path / "a.hdf5")["t"], EPOCH + EVENTS["t"])
    assert open_recording(tmp_path / "a.hdf5").sensor == (128, 64)


def test_hdf5_links_to_other_files_are_not_followed(tmp_path):
    write_dsec(tmp_path / "other.h5", EVENTS)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["events"] = h5py.ExternalLink("other.h5", "events")
    with pytest.raises(UserError, match="no arrays or fields t, x, y and p"):
        open_recording(tmp_path / "a.h5")


def test_hdf5_arrays_that_were_never_written_are_not_read_as_zeros(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for field in "txyp":
            file.create_dataset(field, (10**12,), "u2", chunks=True)
    with pytest.raises(UserError, match="no arrays"):
        open_recording(tmp_path / "a.h5")


def test_the_sensor_comes_from_the_file_then_the_option_then_the_events(tmp_path, notices):
    (tmp_path / "sized.dat").write_bytes(dat_bytes(EVENTS, (100, 70)))
    (tmp_path / "bare.dat").write_bytes(dat_bytes(EVENTS, None))
    cases = [("sized.dat", "128x128"), ("bare.dat", "128x128"), ("bare.dat", None)]
    opened = [open_recording(tmp_path / name, sensor) for name, sensor in cases]
    assert [(each.sensor, each.sensor_source) for each in opened] == [
        ((100, 70), "the file"),
        ((128, 128), "--sensor"),
        ((90, 60), "the events"),
    ]
    assert "128x128 is not used" in notices.text


NOISE = np.random.default_rng(0).bytes(4000)
TWICE = np.concatenate([EVENTS, EVENTS])
BAD_FILES = {
    "a.xyz": (NOISE, "format is unknown"),
    "empty.dat": (b"", "is empty"),
    "header.dat": (dat_bytes(EVENTS[:0]), "holds no events"),
    "noise.dat": (NOISE, "not a DAT file"),
    "triggers.dat": (dat_bytes(EVENTS, kind=14), "type 14"),
    "spoilt.dat": (dat_bytes(EVENTS) + NOISE, "corrupt"),
    "outside.dat": (dat_bytes(EVENTS, (60, 90)), "off the 60x90 sensor.*--swap-xy"),
    "vast.dat": (dat_bytes(EVENTS, (100_000, 60)), "from 1 to 8192"),
    "reset.dat": (dat_bytes(TWICE), "clock goes back"),
    "noise.raw": (NOISE, "not a Prophesee RAW"),
    "system.raw": (b"% system_ID 9999\n" + NOISE, "system_ID does not imply"),
    "spoilt.raw": (raw_bytes(3, []) + NOISE, "corrupt"),
    "vector.raw": (raw_bytes(3, [0x8000, 0, 0x3000 | 85, 0x4800]), "1 of 1 events are off"),
    "newer.raw": (b"% format EVT4;height=320;width=320\n" + NOISE, "encoding is evt4"),
    "noise.bin": (NOISE, "not ATIS"),
    "words.bin": (b"These are words, and not events at all, though they are named so." * 9, "ATIS"),
    "noise.aedat4": (NOISE, "not AEDAT 4"),
    "old.aedat": (b"#!AER-DAT3.0\r\n" + NOISE, "AEDAT 3.0, which is not read"),
    "cochlea.aedat": (aedat2_bytes(EVENTS, "CochleaAMS1c"), "AEDAT 2 from CochleaAMS1c"),
    "packed.dat": (b"\x1f\x8b\x08" + NOISE, "compressed archive"),
    "pointer.h5": (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    "a.mat": (b"MATLAB 5.0 MAT-file", "a MATLAB file"),
    "film.raw": (b"\0\0\0\x18ftypmp42", "a video"),
    "noise.es": (NOISE, "not Event Stream"),
    "noise.h5": (NOISE, "not HDF5"),
    "noise.npy": (NOISE, "not NumPy"),
    "noise.npz": (NOISE, "not NumPy"),
    "noise.csv": (NOISE, "not UTF-8"),
    "two clocks.csv": (
        (text(EVENTS) + text(make_events(start=EPOCH), header="")).encode(),
        "limit is 10,000,000",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(name, tmp_path):
    content, cause = BAD_FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        next(open_recording(tmp_path / name).frames(InputSpec(), 50))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr": np.array([[print] * 4] * 2)}, "Python objects"),
        ({"arr": np.zeros((5, 3))}, "no array of four columns"),
        ({"train": EVENTS, "test": EVENTS}, "several sets.*--camera: train, test"),
        ({"t": [1, 2], "x": [1], "y": [1], "p": [1]}, "one length"),
        ({"t": [1], "x": [-1], "y": [1], "p": [1]}, "1 of 1 events are off"),
        ({"t": [1], "x": [1], "y": [65537], "p": [1]}, "1 of 1 events are off"),
        ({"t": [1], "x": [0.5], "y": [1], "p": [1]}, "run from 0 to 1"),
        ({"t": [1], "x": [1], "y": [1], "p": [2]}, "polarity must be"),
        ({"t": [np.nan], "x": [1], "y": [1], "p": [1]}, "not nan"),
    ],
)
def test_arrays_that_are_not_events(arrays, cause, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "a.npz")
