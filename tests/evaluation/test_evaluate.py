import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from coco_reference import coco_scores, reference_scores
from event_files import make_boxes, make_events, write_caltech, write_gen1, write_rvt
from pycocotools.coco import COCO
from small_networks import lively_network

from eas_neuro import export
from eas_neuro.errors import UserError
from eas_neuro.evaluation import cache, evaluate
from eas_neuro.events import open_split
from eas_neuro.runtime.models import open_model


@pytest.fixture
def run(cli, small, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda split, *options: cli("evaluate", split, "-m", small / "model.eas.h5", *options)


def test_the_command_names_its_protocol_and_scores_each_class(run, scenes):
    facts = json.loads(run(scenes, "--json").out)
    assert (facts["windows"], facts["reused"], facts["protocol"]) == (48, 0, "coco")
    assert 0.1 < facts["map"] <= facts["map50"] < 1
    assert list(facts["classes"]) == ["=1+1", "[bold]b"]

    again = run(scenes)
    assert f"mAP {facts['map']:.3f}" in again.out and "Protocol: COCO" in again.out
    assert "Reused 48 windows" in again.err
    assert json.loads(run(scenes, "--json", "--no-resume").out) == facts


def test_the_coco_files_give_the_same_score_elsewhere(run, scenes):
    facts = json.loads(run(scenes, "--json", "-o", "boxes.json", "--coco-labels", "truth.json").out)
    truth = COCO("truth.json")
    expected = [facts[key] for key in ("map", "map50", "map75")]
    assert coco_scores(truth, truth.loadRes("boxes.json")) == pytest.approx(expected, abs=1e-12)
    assert truth.imgs[9] == {"id": 9, "file_name": "1", "t": 50_000}


def test_the_toolbox_folder_scores_the_same_by_the_toolboxs_pairing(run, scenes, tmp_path):
    """It zips the two folders' sorted .npy files, and makes an image of each label time."""
    split = shutil.copytree(scenes, tmp_path / "split", ignore=shutil.ignore_patterns("[3-5]*"))
    for path in split.glob("*_bbox.npy"):
        labels = np.load(path)[: 0 if path.name.startswith("1") else None]
        labels["class_id"] ^= 1
        np.save(path, labels)
    (split / "classes.txt").write_text("[bold]b\n=1+1\n")
    result = run(split, "--json", "-o", "boxes")

    windows, folders = [], (sorted(each.glob("*.npy")) for each in (split, tmp_path / "boxes"))
    for paths in zip(*folders, strict=True):
        labels, boxes = map(np.load, paths)
        assert (np.diff(boxes["t"]) >= 0).all()
        times = np.unique(labels["t"])
        windows += [(labels[labels["t"] == t], boxes[boxes["t"] == t]) for t in times]
    assert 0.1 < json.loads(result.out)["map"] == pytest.approx(reference_scores(windows, 2)[0])
    assert "time_tol=0" in result.err

    assert run(split, "-o", "boxes").code == 0
    np.save(tmp_path / "boxes" / "old.npy", [])
    assert "would read boxes/old.npy too" in run(split, "-o", "boxes").err
    assert "labels would be replaced" in run(scenes, "-o", split).err


def test_an_output_cannot_replace_a_label_file(run, scenes):
    result = run(scenes, "-o", scenes / "0_bbox.npy")
    assert result.code == 2 and "would replace" in result.err


def test_another_number_of_bins_is_another_run(run, scenes):
    usual = json.loads(run(scenes, "--json").out)
    finer = json.loads(run(scenes, "--json", "--set", "Tm=16").out)
    assert (finer["windows"], finer["reused"]) == (48, 0)
    assert finer["map"] != usual["map"]


def test_a_stopped_run_resumes_where_it_was(bundle, scenes, tmp_path):
    def stop_in_the_third(windows, total):
        for _, window in zip(range(20), windows, strict=False):
            yield window
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(bundle, scenes, keep=tmp_path, track=stop_in_the_third)
    resumed = evaluate(bundle, scenes, keep=tmp_path)
    assert resumed.reused == 16
    assert resumed.scores == evaluate(bundle, scenes).scores


def test_cached_boxes_serve_only_the_same_model_settings_and_files(bundle, scenes, tmp_path):
    split, keep = tmp_path / "split", tmp_path / "keep"
    shutil.copytree(scenes, split, ignore=shutil.ignore_patterns("[2-5]*"))
    evaluate(bundle, split, keep=keep)
    assert evaluate(bundle, split, keep=keep).reused == 16

    old = (split / "0_td.dat").stat()
    shutil.copyfile(split / "1_td.dat", split / "0_td.dat")
    os.utime(split / "0_td.dat", ns=(old.st_atime_ns, old.st_mtime_ns))
    assert evaluate(bundle, split, keep=keep).reused == 8
    assert evaluate(open_model(bundle, {"test_conf": 0.2}), split, keep=keep).reused == 0
    other = replace(bundle, provenance=replace(bundle.provenance, sha256="0" * 64))
    assert evaluate(other, split, keep=keep).reused == 0
    assert evaluate(bundle, open_split(split, time_unit="us"), keep=keep).reused == 0
    for path in keep.rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:-100])
    assert evaluate(bundle, split, keep=keep).reused == 0
    assert evaluate(bundle, split, keep=keep).reused == 16


def test_the_cache_is_pruned_and_other_files_are_left(bundle, scenes, tmp_path, monkeypatch):
    (other := tmp_path / ("0" * 32) / "notes.txt").parent.mkdir()
    other.write_text("mine")
    evaluate(bundle, scenes, keep=tmp_path)
    sizes = [path.stat().st_size for path in tmp_path.rglob("*.npz")]
    monkeypatch.setattr(cache, "MAX_BYTES", sum(sizes) // 2)
    assert evaluate(bundle, scenes, keep=tmp_path).reused == 48
    assert 0 < len(list(tmp_path.rglob("*.npz"))) < len(sizes) == 6
    assert other.exists()


def test_nothing_in_the_cache_is_unpickled(bundle, scenes, tmp_path):
    class Trace:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    expected = evaluate(bundle, scenes, keep=tmp_path)
    for path in tmp_path.rglob("*.npz"):
        np.savez(path, **dict.fromkeys(("times", "labels", "boxes"), np.array([Trace()])))
    again = evaluate(bundle, scenes, keep=tmp_path)
    assert (again.reused, again.scores) == (0, expected.scores)
    assert not (tmp_path / "unpickled").exists()


def test_scoring_goes_on_where_nothing_can_be_cached(run, scenes, tmp_path):
    (tmp_path / "file").touch()
    result = run(scenes, "--keep", tmp_path / "file" / "keep")
    assert result.code == 0 and result.err.count("cannot be resumed") == 1


def test_classes_are_matched_by_name(bundle, scenes, tmp_path):
    split = shutil.copytree(scenes, tmp_path / "split")
    for path in split.glob("*_bbox.npy"):
        labels = np.load(path)
        labels["class_id"] ^= 1
        np.save(path, labels)
    (split / "classes.txt").write_text("[BOLD]b\n=1+1\n")
    assert evaluate(bundle, split).scores == evaluate(bundle, scenes).scores

    (split / "classes.txt").write_text("cat\ndog\n")
    with pytest.raises(UserError, match="has the class 'cat'"):
        evaluate(bundle, split)
    (split / "classes.txt").write_text("cat\ndog\nemu\n")
    with pytest.raises(UserError, match="3 classes, and the model 2"):
        evaluate(bundle, split)


def test_gen1_is_scored_by_prophesees_protocol_unless_told(run, tmp_path):
    labels = make_boxes((400_000, 5, 5, 50, 50), (600_000, 5, 5, 50, 50, 1))
    split = write_gen1(tmp_path / "test", labels, make_events(span=600_000), sensor=(304, 240))
    names = ("--set", "class_names=car,pedestrian")
    assert "Prophesee (after 0.5 s, sides from 10 pixels" in run(split, *names).out
    assert "on 1 of 2 windows" in run(split, *names).out
    assert "COCO, on 2 of 2 windows" in run(split, *names, "--protocol", "COCO").out
    assert "Did you mean 'prophesee'" in run(split, *names, "--protocol", "prophese").err


def test_caltech_is_scored_and_a_model_of_another_set_is_noticed(run, tmp_path):
    root = write_caltech(tmp_path / "set", ["ant", "emu"])
    result = run(root, "--set", "class_names=ant,emu", "--json")
    assert json.loads(result.out)["windows"] == 2
    assert "--set data_name=n-caltech" in result.err


def test_the_authors_checkpoints_are_not_scored_on_our_cut_of_caltech(bundle, tmp_path):
    root = write_caltech(tmp_path, ["ant", "emu"])
    ours = open_model(bundle, {"class_names": "ant,emu"})
    theirs = replace(
        ours,
        provenance=replace(ours.provenance, sources=dict.fromkeys(ours.sources, "train_log.txt")),
    )
    with pytest.raises(UserError, match=r"no val\.txt.*--allow-overlap"):
        evaluate(theirs, root)
    assert evaluate(theirs, root, allow_overlap=True).windows == 2
    (root / "val.txt").write_text("Caltech101/emu/image_0002.bin x\n")
    assert evaluate(theirs, root).windows == 1


def test_a_model_for_other_classes_keeps_every_label_at_1280x720(tmp_path):
    labels = make_boxes((600_000, 5, 5, 50, 50), (600_000, 99, 5, 50, 50, 4))
    split = open_split(write_gen1(tmp_path, labels, sensor=(1280, 720)))
    result = evaluate(export(lively_network(num_classes=5)), split)
    assert (result.protocol.name, result.scores.classes["4"].labels) == ("coco", 1)


def test_rvt_is_scored(tmp_path):
    model = export(lively_network(num_classes=3, data_name="gen4", Tl=4))
    labels = make_boxes((600_000, 100, 50, 80, 40, 2), (650_000, 0, 0, 19, 90))
    split = write_rvt(tmp_path, np.ones((2, 20, 360, 640), np.uint8), labels, newest=[0, 1])
    result = evaluate(model, split)
    assert (result.windows, result.scores.scored_windows) == (2, 1)
    assert result.scores.classes["car"].labels == 1


def test_coco_files_must_be_named_as_json(cli, small, scenes):
    result = cli("evaluate", scenes, "-m", small / "checkpoint.pt", "-o", small / "train_log.txt")
    assert result.code == 2 and "must end in .json" in result.err
    assert not (small / "train_log.txt").exists()
