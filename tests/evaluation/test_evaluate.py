import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from event_files import make_boxes, make_events, write_caltech, write_gen1, write_rvt

from eas_neuro.errors import UserError
from eas_neuro.evaluation import evaluate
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
    from faster_coco_eval import COCO, COCOeval_faster

    facts = json.loads(run(scenes, "--json", "-o", "boxes.json", "--coco-labels", "truth.json").out)
    truth = COCO("truth.json")
    matcher = COCOeval_faster(truth, truth.loadRes("boxes.json"), "bbox")
    matcher.run()
    assert matcher.stats[:3] == pytest.approx([facts[key] for key in ("map", "map50", "map75")])
    assert truth.imgs[9] == {"id": 9, "file_name": "1", "t": 50_000}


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
        evaluate(bundle, scenes, keep=tmp_path, progress=stop_in_the_third)
    resumed = evaluate(bundle, scenes, keep=tmp_path)
    assert resumed.reused == 16
    assert resumed.scores == evaluate(bundle, scenes).scores


def test_kept_boxes_serve_only_the_same_model_settings_and_files(bundle, scenes, tmp_path):
    split, keep = tmp_path / "split", tmp_path / "keep"
    shutil.copytree(scenes, split, ignore=shutil.ignore_patterns("[2-5]*"))
    evaluate(bundle, split, keep=keep)
    assert evaluate(bundle, split, keep=keep).reused == 16

    old = (split / "0_td.dat").stat()
    shutil.copyfile(split / "1_td.dat", split / "0_td.dat")
    os.utime(split / "0_td.dat", ns=(old.st_atime_ns, old.st_mtime_ns))
    assert evaluate(bundle, split, keep=keep).reused == 8
    assert evaluate(open_model(bundle, {"test_conf": 0.2}), split, keep=keep).reused == 0
    assert evaluate(replace(bundle, checkpoint_sha256="0" * 64), split, keep=keep).reused == 0
    for path in keep.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert evaluate(bundle, split, keep=keep).reused == 0


def test_scoring_goes_on_where_nothing_can_be_kept(run, scenes, tmp_path):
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


def test_rvt_is_scored(tmp_path):
    from small_networks import lively_network

    from eas_neuro import export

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
