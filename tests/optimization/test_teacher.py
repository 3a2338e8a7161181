import numpy as np
import pytest
import torch

import eas_neuro
from eas_neuro.events import BOX, open_split
from eas_neuro.models import configure
from eas_neuro.optimization.teacher import ModelTeacher, as_labels, soft_classes
from eas_neuro.runtime.demo import DEMO_CHECKPOINT
from eas_neuro.training.batches import Batches
from eas_neuro.training.loop import train
from eas_neuro.training.plan import make_plan
from eas_neuro.training.recipe import Recipe

SETTINGS = configure(num_classes=3, input_size=(96, 128))


def boxes(*rows):
    """Each row is a 10x10 box's left edge, class and confidence."""
    found = np.zeros(len(rows), BOX)
    found["w"] = found["h"] = 10
    found["x"], found["class_id"], found["class_confidence"] = np.reshape(rows, (-1, 3)).T
    return found


FOUND = boxes((0, 1, 0.6), (40, 0, 0.5), (1, 2, 0.4), (2, 2, 0.1), (80, 0, 0.2))


def test_an_object_gets_one_label_and_only_if_the_teacher_is_confident():
    assert as_labels(FOUND)[["x", "class_id"]].tolist() == [(0, 1), (40, 0)]
    assert len(as_labels(boxes())) == 0


def test_soft_classes_are_the_teachers_best_scores_on_each_object():
    soft = soft_classes(boxes((0, 1, 1), (41, 2, 1), (60, 2, 1)), FOUND, 3)
    np.testing.assert_allclose(soft, [(0, 0.6, 0.4), (1, 0, 0), (0, 0, 1)], rtol=1e-6)
    assert soft_classes(boxes(), boxes(), 3).shape == (0, 3)


def test_a_batchs_targets_mix_the_label_with_the_teacher(shapes):
    split = open_split(shapes / "train").subset([2])
    soft = {0: np.tile([0.0, 0.2, 0.8], (len(split.frame(0, SETTINGS.input).labels), 1))}
    recipe = Recipe(batch_size=1, zoom_prob=0, distillation=0.25)
    (labels,) = Batches(split, SETTINGS, recipe, soft).make(0).labels.numpy()
    expected = 0.75 * np.eye(3)[labels[:, 4].astype(int)] + [0, 0.05, 0.2]
    np.testing.assert_allclose(labels[:, 5:], expected, rtol=1e-6)


@pytest.mark.parametrize("flip_prob", [0, 0.3])
def test_a_teachers_flips_reach_its_student_through_a_checkpoint_or_a_bundle(
    shapes, tmp_path, alone, flip_prob
):
    brief = {"steps": 1, "batch_size": 1, "width": 1 / 64, "input_size": "32x64"}
    path = train(
        make_plan(shapes, "tiny", brief | {"flip_prob": flip_prob}), tmp_path, alone
    ).checkpoint
    eas_neuro.export(path, tmp_path / "teacher.eas.h5")
    for teacher in (path, tmp_path / "teacher.eas.h5"):
        assert ModelTeacher(teacher, {}).flip_prob(None, alone) == flip_prob
    assert make_plan(shapes, init=path).recipe.flip_prob == flip_prob


def test_the_authors_log_gives_a_teachers_flips(tmp_path, alone):
    torch.save(torch.load(DEMO_CHECKPOINT)["model"], tmp_path / "best_ckpt.pth")
    table = "exp value:\n│ flip_prob │ 0.25 │\n╘"
    (tmp_path / "train_log.txt").write_text(table, encoding="utf-8")
    teacher = ModelTeacher(tmp_path / "best_ckpt.pth", {"model_preset": "gen1"})
    assert teacher.flip_prob(None, alone) == 0.25


@pytest.mark.parametrize(("is_handed", "expected"), [(False, 0.5), (True, 0)])
def test_unrecorded_flips_are_kept_only_if_the_classes_survive_a_mirror(
    teacher, shapes, alone, is_handed, expected
):
    """The teacher sees a box of each class, and two of them may trade places in a mirror."""
    split = open_split(shapes / "train")

    def run(frames, group):
        for frame in frames:
            found = boxes((0, 0, 0.9), (30, 1, 0.9), (60, 2, 0.9))
            if frame.events is None:
                found["x"] = split.sensor.width - 10 - found["x"]
                found["class_id"] = (0, 2, 1) if is_handed else (0, 1, 2)
            yield None, found

    model = ModelTeacher(teacher, {})
    model._run = lambda *arguments: list(run(*arguments))
    assert model.flip_prob(split, alone) == expected
