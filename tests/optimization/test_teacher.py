import numpy as np

from eas_neuro.events import BOX, open_split
from eas_neuro.models import configure
from eas_neuro.optimization.teacher import as_labels, soft_classes
from eas_neuro.training.batches import Batches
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
    soft = soft_classes(boxes((0, 1, 1), (41, 2, 1), (60, 2, 1)), FOUND, SETTINGS)
    np.testing.assert_allclose(soft, [(0, 0.6, 0.4), (1, 0, 0), (0, 0, 1)], rtol=1e-6)
    assert soft_classes(boxes(), boxes(), SETTINGS).shape == (0, 3)


def test_a_batchs_targets_mix_the_label_with_the_teacher(shapes):
    split = open_split(shapes / "train").subset([2])
    soft = {0: np.tile([0.0, 0.2, 0.8], (len(split.frame(0, SETTINGS).labels), 1))}
    recipe = Recipe(batch_size=1, zoom_prob=0, distillation=0.25)
    (labels,) = Batches(split, SETTINGS, recipe, soft).make(0).labels.numpy()
    expected = 0.75 * np.eye(3)[labels[:, 4].astype(int)] + [0, 0.05, 0.2]
    np.testing.assert_allclose(labels[:, 5:], expected, rtol=1e-6)
