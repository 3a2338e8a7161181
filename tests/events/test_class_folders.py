"""Data sets for classification, and finding a data set's splits."""

import pickle

import numpy as np
import pytest
from event_files import WRITERS, atis_bytes, dat_bytes, make_boxes, make_events, text, write_gen1
from numpy.testing import assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Recording, find_splits, open_source, open_split
from eas_neuro.events.datasets import has_labels, open_for_training
from eas_neuro.events.formats.dat import DatReader

SPEC = InputSpec(window=-100, Tm=2, binning="fixed", resize="sum", input_size=(32, 48))


def crop(seed=0, sensor=(90, 60), start=0):
    return make_events(seed=seed, span=100_000, sensor=sensor, start=start)


def write_classes(folder, classes=("background", "cars"), each=3, sensor=(90, 60)):
    """As in N-CARS: DAT files that state no size."""
    for name in classes:
        (folder / name).mkdir(parents=True)
        for n in range(each):
            (folder / name / f"obj_{n}_td.dat").write_bytes(dat_bytes(crop(n, sensor), None))
    return folder


def class_ids(split):
    return [int(frame.labels["class_id"][0]) for frame in split.frames(SPEC)]


def test_each_file_is_a_sample_of_its_folders_class(tmp_path):
    write_classes(tmp_path)
    assert has_labels(tmp_path)
    for split in (open_split(tmp_path), open_source(tmp_path), open_for_training(tmp_path, {})):
        assert (split.task, split.class_names) == ("classification", ("background", "cars"))
        assert (split.sensor, split.sensor_source) == ((90, 60), "the events")
        assert class_ids(split) == [0, 0, 0, 1, 1, 1]
    frame = pickle.loads(pickle.dumps(split.recordings[4])).frame(0, SPEC)
    assert frame.labels.tolist() == [(100_000, 1, 1.0)]
    assert_array_equal(frame.events, crop(1))
    assert frame.bins().sum() == 400
    assert split.files[4] == tmp_path / "cars/obj_1_td.dat"


def test_classes_are_in_natural_order_unless_a_list_gives_one(tmp_path):
    split = write_classes(tmp_path / "test", ["10", "2", "b1", "b02", "train"], each=1)
    assert open_split(split).class_names == ("2", "10", "b1", "b02", "train")
    (tmp_path / "classes.txt").write_text("train\nabsent\nb02\nb1\n10\n2\n")
    assert class_ids(open_split(split)) == [5, 4, 3, 2, 0]
    (tmp_path / "classes.txt").write_text("10\n2\n")
    with pytest.raises(UserError, match=r"b1 is a class folder that .* does not name"):
        open_split(split)


def test_samples_may_be_in_any_format(tmp_path):
    (tmp_path / "a").mkdir()
    events = crop(start=100)
    for name, write in WRITERS.items():
        write(tmp_path / "a" / name, events)
    for leftover in tmp_path.glob("a/*.folder"):
        leftover.rename(leftover.with_name(f".{leftover.name}"))
    frames = list(open_split(tmp_path, "90x60").frames(SPEC))
    assert len(frames) == len(WRITERS)
    for frame in frames:
        assert_array_equal(frame.events, events[events["t"] < 100_000])
        assert frame.sensor == (90, 60)


def test_what_lies_beside_the_samples_is_no_class_and_no_sample(tmp_path, notices):
    write_classes(tmp_path, ["a", "c"], each=1)
    for name in ("b", "__MACOSX", ".cache", "c/day"):
        (tmp_path / name).mkdir()
    for name in ("README.txt", "a/README.txt", "a/._obj_0_td.dat", "a/preview.png"):
        (tmp_path / name).write_text("words")
    (tmp_path / "c/day/00001.bin").write_bytes(atis_bytes(crop()))
    (tmp_path / "c/loop").symlink_to(tmp_path / "c")
    with pytest.raises(UserError, match="b is empty"):
        open_split(tmp_path)
    (tmp_path / "classes.txt").write_text("a\nb\nc\n")
    split = open_split(tmp_path)
    assert (split.class_names, class_ids(split)) == (("a", "b", "c"), [0, 2, 2])
    assert "preview.png" in notices.text
    (tmp_path / "b/notes.pdf").write_text("words")
    with pytest.raises(UserError, match=r"b holds no recordings, only files such as notes\.pdf"):
        open_split(tmp_path)


@pytest.mark.parametrize(
    ("first", "last", "end", "kept"),
    [
        (654, 103_000, 100_000, 1),  # N-MNIST's clock starts at 0, and runs a little long.
        (60_000, 99_000, 100_000, 2),  # A late onset is kept.
        (50_000, 149_000, 150_000, 2),
        (7_000_123, 7_100_123, 7_100_123, 1),
        (1_700_000_000_000_001, 1_700_000_000_000_002, 1_700_000_000_100_001, 2),
        (-5000, 20_000, 95_000, 2),
    ],
)
def test_a_window_starts_where_its_file_does(first, last, end, kept):
    events = {"t": [first, last], "x": [1, 2], "y": [1, 2], "p": [0, 1]}
    recording = Recording.from_events("a", events, (90, 60), "us")
    frame = recording.sample(SPEC)
    assert (frame.time, frame.bins().sum()) == (end, kept)
    whole = recording.sample(SPEC.model_copy(update={"window": 0}))
    assert whole.bins().sum((2, 3)).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(("window", "count"), [(-100, 400), (0, 400), (-50, None)])
def test_only_a_short_recording_is_one_sample(window, count):
    spec = SPEC.model_copy(update={"window": window})
    frame = Recording.from_events("a", crop(), (90, 60)).only_sample(spec)
    assert (frame and len(frame.events)) == count


def test_outliers_and_disorder_are_handled_as_in_any_recording(tmp_path, notices):
    (tmp_path / "a").mkdir()
    events = crop(start=5_000_000)
    faulty = np.insert(events, [0, 50], [(0, 1, 1, 1), (5_010_000, 2000, 1, 1)])
    faulty[[7, 9]] = faulty[[9, 7]]
    for n in range(3):
        (tmp_path / f"a/{n}.dat").write_bytes(dat_bytes(faulty, None))
    split = open_split(tmp_path)
    assert split.sensor == (90, 60)
    for frame in split.frames(SPEC):
        assert_array_equal(frame.events, events)
    assert notices.text.count("far from all others") == 1


def test_a_notice_is_not_repeated_for_every_file(tmp_path, notices):
    (tmp_path / "a").mkdir()
    for n in range(5):
        (tmp_path / f"a/{n}.csv").write_text(text(crop(n)))
    assert class_ids(open_split(tmp_path)) == [0] * 5
    assert notices.text.count("times are read as us") == 1


@pytest.mark.parametrize(
    ("given", "trained", "sensor", "source", "surveyed"),
    [
        ("120x100", (96, 64), (120, 100), "--sensor", 0),
        (None, (96, 64), (96, 64), "the model", 50),
        (None, (32, 32), (90, 60), "the events", 250),
    ],
)
def test_the_sensor_is_found_from_as_few_files_as_it_takes(
    given, trained, sensor, source, surveyed, tmp_path, monkeypatch
):
    write_classes(tmp_path, each=100)
    decoded, decode = [], DatReader._decode
    monkeypatch.setattr(DatReader, "_decode", lambda *x: decoded.append(1) or decode(*x))
    spec = SPEC.model_copy(update={"implied_sensor": trained})
    split = open_split(tmp_path, given, settings=spec)
    assert (split.sensor, split.sensor_source, len(decoded)) == (sensor, source, surveyed)
    assert {frame.sensor for frame in split.frames(spec)} == {sensor}
    assert len(decoded) == surveyed + 200


def test_a_split_of_smaller_crops_is_scaled_as_the_training_one_was(tmp_path):
    split = open_for_training(write_classes(tmp_path, sensor=(70, 50)), {})
    assert split.frame(0, SPEC.model_copy(update={"sensor": (90, 60)})).sensor == (90, 60)


def test_a_sample_that_overflows_the_models_sensor_is_refused(tmp_path):
    write_classes(tmp_path, each=100, sensor=(40, 30))
    (tmp_path / "cars/obj_99_td.dat").write_bytes(dat_bytes(crop(), None))
    split = open_split(tmp_path, settings=SPEC.model_copy(update={"sensor": (40, 30)}))
    with pytest.raises(UserError, match=r"cars/obj_99_td\.dat: .* from the model\. Give --sensor"):
        split.frame(199, SPEC)


def test_other_folders_of_folders_are_not_classes(tmp_path):
    write_classes(tmp_path / "unlabelled", ["Train", "valid"])
    write_gen1(tmp_path / "boxes/day", make_boxes((300_000, 5, 5, 20, 20)))
    write_classes(tmp_path / "whole/n-cars_test")
    for name in ("unlabelled", "boxes", "whole"):
        assert not has_labels(tmp_path / name)
    with pytest.raises(UserError, match=r"a whole data set.*n-cars_test"):
        open_split(tmp_path / "whole")


@pytest.mark.parametrize(
    "names",
    [
        {"train": "train", "val": "val", "test": "test"},
        {"train": "Train", "test": "Test"},
        {"train": "n-cars_train", "test": "n-cars_test"},
        {"train": "TRAINING", "val": "valid", "test": "testing set"},
        {"train": "ibmGestureTrain", "val": "validation_2017", "test": "testset"},
        {},
    ],
)
def test_splits_are_found_under_the_names_that_people_use(names, tmp_path):
    for name in [*names.values(), "constrained", "latest", "intervals", ".train"]:
        (tmp_path / name).mkdir()
    (tmp_path / "train.txt").touch()
    assert find_splits(tmp_path) == {split: tmp_path / name for split, name in names.items()}
    assert find_splits(tmp_path / "train.txt") == {}


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["val", "valid"], "could both be the val split"), (["trainval"], "the train or the val")],
)
def test_ambiguous_splits_are_refused(names, cause, tmp_path):
    for name in names:
        (tmp_path / name).mkdir()
    with pytest.raises(UserError, match=cause):
        find_splits(tmp_path)


def test_events_that_fit_the_splits_sensor_are_not_said_to_be_left_out(tmp_path, caplog):
    events = crop(sensor=(30, 20))
    events["x"][-1] = 70
    (write_classes(tmp_path) / "cars" / "small_td.dat").write_bytes(dat_bytes(events, None))
    with caplog.at_level("INFO"):
        *_, frame = open_split(tmp_path).frames(SPEC)
    assert frame.events["x"].max() == 70 and "left out" not in caplog.text
