import json
from pathlib import Path

import numpy as np
import pytest
from event_files import (
    SENSOR,
    WRITERS,
    make_boxes,
    make_events,
    write_caltech,
    write_gen1,
    write_rvt,
)
from numpy.testing import assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.events import CLASS_NAMES, InputSpec, open_source, open_split
from eas_neuro.events.formats.dat import DatReader
from eas_neuro.events.formats.reader import CHUNK_EVENTS
from eas_neuro.models import configure
from eas_neuro.tasks.detection import choose_protocol
from eas_neuro.training.plan import make_plan

SETTINGS = InputSpec(input_size=(64, 96))
GEN4 = configure(data_name="gen4", num_classes=3, Tl=4, input_size=(384, 640)).input
LABELS = make_boxes((600_000, 5, 5, 20, 20, 1), (300_000, 1, 2, 3, 4), (600_000, 30, 5, 20, 20))


def test_a_frame_at_each_label_time(tmp_path):
    write_gen1(tmp_path, LABELS, name="b")
    split = open_split(write_gen1(tmp_path, LABELS[:1], name="a"))
    frames = list(split.frames(SETTINGS))
    assert [(f.time, len(f.labels)) for f in frames] == [(600_000, 1), (300_000, 1), (600_000, 2)]
    assert split.frame_count(SETTINGS) == 3 and len(split.files) == 4
    assert_array_equal(split.frame(2, SETTINGS).labels, LABELS[[0, 2]])


@pytest.mark.parametrize("start", [0, 2**32 - 1_000_000])
def test_seeking_finds_exactly_the_windows_events(start, tmp_path):
    events = make_events(60_000, span=3_000_000, start=start)
    delays = np.random.default_rng(0).integers(0, 1000, len(events))
    stored = events[np.argsort(events["t"] + delays)]
    times = events["t"][2048::2048].tolist()
    split = open_split(write_gen1(tmp_path, make_boxes(*((t, 1, 1, 9, 9) for t in times)), stored))
    for index, t in enumerate(times):
        inside = (t - 200_000 <= events["t"]) & (events["t"] < t)
        assert_array_equal(split.frame(index, SETTINGS).events, events[inside])


def test_scoring_finds_events_however_far_out_of_place(tmp_path):
    events = make_events(60_000, span=3_000_000)
    stored = events.copy()
    stored[[9000, 50_000]] = events[[50_000, 9000]]
    (frame,) = open_split(write_gen1(tmp_path, LABELS[:1], stored)).frames(SETTINGS)
    assert_array_equal(frame.events, events[(events["t"] >= 400_000) & (events["t"] < 600_000)])


@pytest.mark.parametrize(("time", "count"), [(500_000, 400), (700_000, 0)])
def test_an_empty_window_looks_up_to_two_further_back(time, count, tmp_path):
    events = np.concatenate([make_events(span=100_000), make_events(start=700_000)])
    write_gen1(tmp_path, make_boxes((time, 1, 1, 9, 9)), events)
    frame = open_split(tmp_path).frame(0, SETTINGS)
    assert (frame.time, len(frame.events)) == (time, count)


def test_old_field_names_are_read(tmp_path):
    fields = [("ts", "u8"), *((name, "f4") for name in "xywh"), ("class_id", "u1")]
    old = np.array([(300_000, 1, 2, 3, 4, 1, 0.5)], [*fields, ("confidence", "f4")])
    labels = open_split(write_gen1(tmp_path, old)).frame(0, SETTINGS).labels
    assert_array_equal(labels, make_boxes((300_000, 1, 2, 3, 4, 1, 0.5)))


@pytest.mark.parametrize(
    ("sensor", "top_class", "names", "paper_set", "classes", "limits"),
    [
        ((304, 240), 1, None, "Gen1", ("car", "pedestrian"), (10, 30)),
        ((1280, 720), 6, None, "1Mpx", CLASS_NAMES["gen4"], (20, 60)),
        ((304, 240), 2, None, None, ("0", "1", "2"), (0, 0)),
        ((304, 240), 1, "car\npedestrian", None, ("car", "pedestrian"), (0, 0)),
        ((1280, 720), 7, None, None, tuple("01234567"), (0, 0)),
        ((152, 120), 1, None, None, ("0", "1"), (0, 0)),
        ((304, 240), 1, "\ufeffring\r\n\r\nred bar \r\n", None, ("ring", "red bar"), (0, 0)),
    ],
)
def test_only_the_papers_sets_get_its_protocol(
    sensor, top_class, names, paper_set, classes, limits, tmp_path
):
    labels = make_boxes((600_000, 5, 5, 20, 20), (600_000, 5, 5, 20, 20, top_class))
    if names:
        (tmp_path / "classes.txt").write_bytes(names.encode())
    split = open_split(write_gen1(tmp_path / "test", labels, sensor=sensor))
    protocol = choose_protocol(None, split)
    assert (split.paper_set, split.class_names) == (paper_set, classes)
    assert (protocol.min_side, protocol.min_diagonal) == limits
    assert protocol.name == ("prophesee" if paper_set else "coco")


def test_raw_1mpx_keeps_three_classes_and_what_is_on_the_sensor(tmp_path, notices):
    rows = [(600_000, -10, 5, 50, 50, 2), (600_000, 5, 5, 50, 50, 3), (700_000, 1300, 5, 50, 50)]
    split = open_split(write_gen1(tmp_path, make_boxes(*rows), sensor=(1280, 720)))
    (frame,) = split.frames(GEN4)
    assert_array_equal(frame.labels, make_boxes((600_000, 0, 5, 40, 50, 2)))
    assert "2 labels are left out" in notices.text


@pytest.mark.parametrize(
    "model",
    [{"data_name": "gen1", "Tl": 1}, {"num_classes": 5}, {"class_names": ("a", "b", "c")}],
)
def test_a_model_for_another_set_loses_no_label_at_1280x720(model, tmp_path):
    labels = make_boxes((600_000, -10, 5, 50, 50), (700_000, 5, 5, 50, 50, 4))
    write_gen1(tmp_path, labels, sensor=(1280, 720))
    settings = configure(**{"data_name": "gen4", "num_classes": 3, "Tl": 4} | model).input
    assert open_split(tmp_path, settings=settings).paper_set is None
    # Opened before the model is known, too.
    frames = open_source(tmp_path).frames(settings)
    assert_array_equal(np.concatenate([frame.labels for frame in frames]), labels)


def test_training_takes_a_set_for_1mpx_only_when_told(tmp_path):
    labels = make_boxes((600_000, 5, 5, 50, 50), (600_000, 5, 5, 50, 50, 4))
    for seed, name in enumerate(("train", "val")):
        events = make_events(seed=seed, span=1_000_000, sensor=(1280, 720))
        write_gen1(tmp_path / name, labels, events, sensor=(1280, 720))
    assert make_plan(tmp_path).config.settings.labels == tuple("01234")
    assert make_plan(tmp_path, "1mpx").config.settings.labels == CLASS_NAMES["gen4"]
    assert make_plan(tmp_path, overrides={"data_name": "GEN4"}).config.settings.num_classes == 3


def test_rvts_layout_may_hold_another_set(tmp_path):
    labels = make_boxes((100_000, 100, 50, 80, 40, 4))
    write_rvt(tmp_path, np.zeros((1, 20, 360, 640), np.uint8), labels, newest=[0])
    (tmp_path / "classes.txt").write_text("a\nb\nc\nd\ne\n")
    split = open_split(tmp_path)
    assert split.paper_set is None and split.frame(0, GEN4).labels["class_id"].tolist() == [4]


@pytest.mark.parametrize(
    "ending", [*(f"_td{Path(x).suffix}" for x in WRITERS), "_td.dat.h5", ".h5"]
)
def test_a_splits_recordings_may_be_in_any_format(ending, tmp_path):
    events = make_events(3000, span=1_000_000)
    write = next(WRITERS[name] for name in WRITERS if ending.endswith(Path(name).suffix))
    write(tmp_path / f"a.1{ending}", events)
    np.save(tmp_path / "a.1_bbox.npy", LABELS)
    split = open_split(tmp_path, SENSOR)
    backwards = [split.frame(1, SETTINGS), split.frame(0, SETTINGS)]
    for frame in (*backwards, *split.frames(SETTINGS)):
        inside = (frame.time - 200_000 <= events["t"]) & (events["t"] < frame.time)
        assert inside.sum() > 500
        assert_array_equal(frame.events, events[inside])


def test_a_dat_file_is_preferred_to_its_conversions(tmp_path):
    for name in ("a_td.dat.h5", "a_td.h5"):
        WRITERS["dsec.h5"](write_gen1(tmp_path, LABELS) / name, make_events())
    assert open_split(tmp_path).files[0].name == "a_td.dat"
    (tmp_path / "a_td.dat").unlink()
    with pytest.raises(UserError, match="both a's events"):
        open_split(tmp_path)


def test_an_event_off_the_sensor_is_left_out_of_its_window(tmp_path):
    events = make_events(6000, span=1_000_000)
    events["x"][1000] = 1308
    split = open_split(write_gen1(tmp_path, LABELS, events))
    inside = (events["t"] >= 100_000) & (events["t"] < 300_000)
    assert inside[1000]
    for frame in (split.frame(0, SETTINGS), next(split.frames(SETTINGS))):
        assert_array_equal(frame.events, events[inside & (events["x"] < 90)])


def test_an_event_stamped_zero_does_not_make_each_window_read_the_file(tmp_path, monkeypatch):
    events = make_events(500_000, span=10_000_000)
    events["t"][400_000] = 0
    labels = make_boxes(*((t, 1, 1, 9, 9) for t in range(250_000, 10_000_000, 250_000)))
    split, decoded, read = open_split(write_gen1(tmp_path, labels, events)), [], DatReader.read

    def counting(reader, spans):
        for chunk in read(reader, spans):
            decoded.append(len(chunk))
            yield chunk

    monkeypatch.setattr(DatReader, "read", counting)
    assert all(len(frame.events) > 9000 for frame in split.frames(SETTINGS))
    assert 0 < sum(decoded) < len(events) + len(labels) * 3 * CHUNK_EVENTS


def test_a_split_has_no_other_period_than_its_labels(cli, small, tmp_path):
    arguments = ("profile-energy", write_gen1(tmp_path, LABELS), "-m", small / "model.eas.h5")
    assert "2 label times" in cli(*arguments).err
    result = cli(*arguments, "--every", 10)
    assert result.code == 2 and "Leave out --every" in result.err


def test_the_recordings_that_the_paper_skips_are_left_out(tmp_path, notices):
    write_gen1(tmp_path, LABELS, name="17-04-13_19-17-27_976500000_1036500000")
    assert [each.name for each in open_split(write_gen1(tmp_path, LABELS)).recordings] == ["a"]
    assert "Left out" in notices.text


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: (f / "a_bbox.npy").unlink(), "a_td.dat has no label file"),
        (lambda f: (f / "a_td.dat").unlink(), "a_bbox.npy has no recording"),
        (lambda f: [path.unlink() for path in f.iterdir()], "holds no labelled recordings"),
        (lambda f: write_gen1(f, LABELS[:0]), "all empty"),
        (lambda f: write_gen1(f, np.zeros((3, 8))), "a_bbox.npy: It lacks"),
        (lambda f: write_gen1(f, make_boxes((9, 95, 5, 9, 9))), "a_bbox.npy: .* outside the 90x60"),
        (lambda f: write_gen1(f, make_boxes((9, 5, 5, np.nan, 9))), "a_bbox.npy: A label's w"),
        (lambda f: write_gen1(f, LABELS, sensor=(64, 64), name="b"), "share one sensor"),
        (lambda f: (f / "classes.txt").write_text("ring\n"), "has class 1, but .* names 1"),
        (lambda f: (f / "classes.txt").write_text("# Shapes\nring\n"), "but .* names 1"),
        (lambda f: (f / "classes.txt").write_text("Class name\nring\nbar\n"), "like a header"),
    ],
)
def test_a_bad_split_names_the_file(spoil, cause, tmp_path):
    spoil(write_gen1(tmp_path, LABELS))
    with pytest.raises(UserError, match=cause):
        open_split(tmp_path)


def test_a_whole_data_set_asks_for_one_split(tmp_path):
    write_gen1(tmp_path / "val", LABELS)
    with pytest.raises(UserError, match=r"Choose one split: .*val"):
        open_split(tmp_path)


def test_rvt_bins_are_the_last_histograms_summed_by_polarity(tmp_path):
    histograms = np.zeros((6, 20, 360, 640), np.uint8)
    for index in range(6):
        histograms[index, :10, 7, 9], histograms[index, 10:, 7, 9] = index + 1, 200
    labels = make_boxes((100_000, 100, 50, 80, 40, 2), (300_000, 1200, 0, 200, 60))
    split = open_split(write_rvt(tmp_path, histograms, labels, newest=[1, 5]))
    early, late = split.frames(GEN4)

    assert early.bins()[:, :, 7, 9].tolist() == [[0, 0], [0, 0], [10, 2000], [20, 2000]]
    assert late.bins()[:, 0, 7, 9].tolist() == [30, 40, 50, 60]
    assert_array_equal(early.labels, make_boxes((100_000, 50, 25, 40, 20, 2)))
    assert_array_equal(late.labels, make_boxes((300_000, 600, 0, 39, 30)))
    protocol = choose_protocol(None, split)
    assert (protocol.name, protocol.min_side, protocol.min_diagonal) == ("prophesee", 10, 30)
    with pytest.raises(UserError, match="needs events"):
        split.frame(0, InputSpec(aggregation="voxel_grid"))


def test_caltech_is_split_by_class_in_the_authors_class_order(tmp_path):
    write_caltech(tmp_path, ["ant", "scorpion", "BACKGROUND_Google"])
    train, val = open_split(tmp_path / "train"), open_source(tmp_path / "val")
    assert (len(train), len(val), len(open_split(tmp_path))) == (8, 2, 2)
    assert not set(train.files) & set(val.files)
    assert (val.class_names, val.sensor) == (("scorpion", "ant"), (240, 180))
    assert choose_protocol(None, val).name == "coco"

    # The authors' loader leaves out the last timestamp, and a window's first.
    events, frame = make_events(seed=5), val.frame(0, InputSpec(window=0))
    assert_array_equal(frame.events, events[:-1])
    assert_array_equal(frame.labels, make_boxes((events["t"][-1], 10, 20, 95, 70, 1)))
    events = events[:6]
    events["t"] = 0, 200_000, 200_001, 299_999, 300_000, 300_000
    WRITERS["a.bin"](val.files[0], events)
    assert_array_equal(val.frame(0, InputSpec(window=-100)).events, events[2:4])


def test_caltech_lists_are_followed_whichever_machine_wrote_them(tmp_path):
    write_caltech(tmp_path, ["ant", "emu"])
    (tmp_path / "val.txt").write_text(
        "/my data/Caltech101/emu/image_0002.bin /my data/Caltech101_annotations/emu/x.bin\r\n\r\n"
        "Caltech101\\ant\\image_0001.bin Caltech101_annotations\\ant\\annotation_0001.bin\n"
        "Caltech101/BACKGROUND_Google/image_0001.bin x\n"
    )
    names = [each.name for each in open_split(tmp_path / "val.txt").recordings]
    assert names == ["emu/image_0002", "ant/image_0001"]
    (tmp_path / "val.txt").write_text("Caltech101/emu/image_0009.bin x\n")
    with pytest.raises(UserError, match=r"val\.txt: Line 1 names no recording"):
        open_split(tmp_path)


def test_the_class_names_are_the_authors(shared):
    stated = json.loads((shared / "reference" / "data_sets.json").read_text())["classes"]
    assert {name: list(names) for name, names in CLASS_NAMES.items()} == stated
