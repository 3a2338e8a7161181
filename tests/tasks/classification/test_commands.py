"""An imported network with an output for each class folder is a classifier, in every command."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from thirds import SENSOR, events_in, thirds, write_class_folders

import eas_neuro
from eas_neuro.bundle import write_bundle
from eas_neuro.events import open_split, write_dat
from eas_neuro.report.page import make_report

# In natural order, and so not in the alphabet's. One sample of c2 looks like c10.
SAMPLES = {"c1": [0, 0], "c2": [1, 1, 2], "c10": [2]}
CONFUSION = [[2, 0, 0], [0, 2, 1], [0, 0, 1]]


@pytest.fixture
def split(tmp_path):
    write_bundle(thirds(), tmp_path / "net.eas.h5")
    return write_class_folders(tmp_path / "test", SAMPLES)


def test_evaluate_gives_accuracy_and_the_confusion_matrix(cli, split):
    found = json.loads(cli("evaluate", split, "--json", "-o", "samples.csv").out)
    assert (found["accuracy"], found["samples"], found["confusion"]) == (5 / 6, 6, CONFUSION)
    rows = list(csv.DictReader(Path("samples.csv").read_text().splitlines()))
    (wrong,) = (row for row in rows if row["label"] != row["prediction"])
    assert (len(rows), wrong["label"], wrong["prediction"]) == (6, "c2", "c10")
    assert "Accuracy 0.833" in (out := cli("evaluate", split).out) and "Confusion matrix" in out
    assert eas_neuro.evaluate("net.eas.h5", split, workers=2).confusion.tolist() == CONFUSION


def test_class_names_say_which_output_is_which_folder(split):
    backwards = thirds(order=(2, 1, 0))
    assert eas_neuro.evaluate(backwards, split).accuracy == 2 / 6
    named = backwards.with_settings({"class_names": "C10,c2,c1"})
    assert eas_neuro.evaluate(named, split).accuracy == 5 / 6


def test_named_classes_are_stored_and_need_not_all_have_a_folder(tmp_path):
    write_bundle(thirds(class_names="2,1,0"), path := tmp_path / "net.eas.h5")
    split = write_class_folders(tmp_path / "test", {"0": [2], "2": [0, 0]})
    assert eas_neuro.evaluate(path, split).accuracy == 1


@pytest.mark.parametrize(
    ("samples", "settings", "options", "cause"),
    [
        ({"a": [0], "b": [1]}, {}, {}, "2 class folders.*gives 3"),
        ({"a": [0], "b": [1]}, {"task": "classification"}, {}, "which is which"),
        ({"a": [0], "z": [1]}, {"class_names": "a,b,c"}, {}, "the class 'z'"),
        (SAMPLES, {}, {"protocol": "coco"}, "this is a classifier"),
    ],
)
def test_folders_that_do_not_suit_it_are_refused(samples, settings, options, cause, tmp_path):
    with pytest.raises(eas_neuro.UserError, match=cause):
        eas_neuro.evaluate(thirds(**settings), write_class_folders(tmp_path, samples), **options)


def test_a_detector_and_a_classifier_refuse_each_others_labels(split, small, shapes):
    with pytest.raises(eas_neuro.UserError, match="this model is a detector"):
        eas_neuro.evaluate(small / "model.eas.h5", split)
    with pytest.raises(eas_neuro.UserError, match="this model is a classifier"):
        eas_neuro.evaluate(thirds(class_names="a,b,c"), shapes / "val")


def test_run_names_a_samples_class_and_each_class_of_a_long_recording(cli, split):
    names = "--set", "class_names=left,=middle,right"
    assert "The class of 0_td.dat is right." in cli("run", split / "c10" / "0_td.dat", *names).out
    events = np.hstack([events_in(0, span=200_000), events_in(1, 200_000, 400_000)])
    write_dat("long_td.dat", events, SENSOR)
    done = cli("run", "long_td.dat", *names, "--every", 100, "-o", "a.csv", "--video", "a.gif")
    assert "is =middle, in 4 of 6 windows" in done.out and Image.open("a.gif").n_frames == 6
    rows = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert [row["class_name"] for row in rows] == ["left"] * 2 + ["'=middle"] * 4
    with eas_neuro.Detector(thirds(class_names="a,b,c"), sensor=SENSOR, every_ms=100) as detector:
        fed = np.hstack([detector.feed(events), detector.finish()])
    assert fed["class_id"].tolist() == [0, 0, 1, 1, 1, 1]


def test_compare_counts_the_samples_whose_class_changes(cli, split):
    write_bundle(thirds(order=(0, 2, 1)), "other.eas.h5")
    done = cli("compare", "net.eas.h5", "other.eas.h5", split, "-o", "worst.png")
    assert "loses 4 of net.eas.h5's 6 predictions" in done.out and Image.open("worst.png").width
    assert "accuracy 0.833, and other.eas.h5 0.500" in done.out and "Confusion matrix" in done.out


def test_the_report_and_the_profile_take_class_folders(cli, split):
    assert json.loads(cli("profile-energy", split, "--json").out)["windows"] == 6
    (facts,) = json.loads(cli("report", split, "--json").out)["models"]
    page = Path("report.html").read_text(encoding="utf-8")
    assert (facts["accuracy"], facts["map"]) == (5 / 6, None) and "Confusion matrix" in page
    assert page.count("tag of-label") == page.count("tag of-detection") > 0


def test_classes_may_differ_in_letter_case_alone(tmp_path):
    split = write_class_folders(tmp_path, {"A": [0], "B": [1], "a": [2]})
    assert eas_neuro.evaluate(thirds(class_names="A,B,a"), split).accuracy == 1


def test_two_orders_of_the_same_classes_are_compared_by_name(split):
    plain, backwards = thirds(), thirds(order=(2, 1, 0), class_names="c10,c2,c1")
    for pair in ((plain, backwards), (backwards, plain)):
        found = eas_neuro.compare(*pair, split)
        assert (found.same, [each.accuracy for each in found.scores]) == (6, [5 / 6] * 2)
        report = make_report(pair[0], split, baseline=pair[1])
        assert report.models[0].accuracy.against(report.models[1].accuracy)["same"] == 6


def test_a_file_that_is_one_sample_to_only_one_model_is_compared_in_windows(split):
    a, b = (thirds(class_names="a,b,c", window=window) for window in (-100, -20))
    path = split / "c1" / "0_td.dat"
    assert eas_neuro.compare(a, b, path).windows == 2
    assert eas_neuro.inspect(a, path).windows == eas_neuro.verify(a, path, "cpu").windows == 1


def test_neither_an_odd_file_nor_an_empty_folder_changes_the_score_silently(tmp_path):
    for name, third in (("a", 0), ("b", 1), ("c", 2)):
        (tmp_path / name).mkdir()
        for index in range(3):
            events = events_in(third)
            events["x"] += np.uint16(50 * ((name, index) == ("b", 1)))
            np.save(tmp_path / name / f"{index}.npy", events)
    opened = open_split(tmp_path, time_unit="us", settings=thirds().settings)
    with pytest.raises(eas_neuro.UserError, match=r"1\.npy.*--sensor"):
        eas_neuro.evaluate(thirds(), opened)
    (tmp_path / "0_rejected").mkdir()
    with pytest.raises(eas_neuro.UserError, match="0_rejected is empty"):
        eas_neuro.evaluate(thirds(), tmp_path)


def test_the_next_commands_repeat_the_settings(cli, split):
    for command in (("report", split), ("verify", split, "--backend", "cpu")):
        out = cli(*command, "--set", "window=-90").out
        assert "export net.eas.h5 -o net.net --set window=-90" in out
