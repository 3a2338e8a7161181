import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from small_networks import lively_network, poisson_bins

from eas_neuro.tasks.detection.assignment import assign, overlap
from eas_neuro.tasks.detection.loss import detection_loss
from eas_neuro.training.loss import synaptic_activity

ANCHORS = torch.tensor(
    [(x, y, s) for s in (8, 16, 32) for y in range(64 // s) for x in range(64 // s)]
).float()


def simota(boxes, scores, labels):
    """One sample's assignment, a label and an anchor at a time."""

    def near(label, anchor):
        centre, stride = (label[:2] + label[2:4]) / 2, ANCHORS[anchor, 2]
        return bool((((ANCHORS[anchor, :2] + 0.5) * stride - centre).abs() < 1.5 * stride).all())

    candidates = [a for a in range(len(ANCHORS)) if any(near(label, a) for label in labels)]
    claims = {}
    for index, label in enumerate(labels):
        ious, costs = {a: float(overlap(label[:4], boxes[a])) for a in candidates}, {}
        for a in candidates:
            belief, truth = (scores[a, 0] * scores[a, 1:]).sqrt(), F.one_hot(label[4].long(), 3)
            entropy = float(F.binary_cross_entropy(belief, truth.float(), reduction="sum"))
            costs[a] = entropy - 3 * math.log(ious[a] + 1e-8) + 1e5 * (not near(label, a))
        count = max(int(sum(sorted(ious.values())[-10:])), 1)
        for a in sorted(costs, key=costs.get)[:count]:
            claims.setdefault(a, []).append((costs[a], index))
    return {anchor: min(claimants)[1] for anchor, claimants in claims.items()}, claims


def test_the_batched_assignment_equals_a_plain_one():
    torch.manual_seed(0)
    centres = (ANCHORS[:, :2] + torch.rand(4, len(ANCHORS), 2)) * ANCHORS[:, 2:]
    halves = 8 + 8 * torch.rand(4, len(ANCHORS), 2)
    boxes = torch.cat([centres - halves, centres + halves], -1)
    scores, corners = torch.rand(4, len(ANCHORS), 4), 10 + 20 * torch.rand(4, 3, 2)
    labels = torch.cat([corners, corners + 24, torch.randint(3, (4, 3, 1))], -1)
    counts, contested = (3, 0, 1, 3), 0
    for padded, count in zip(labels, counts, strict=True):
        padded[count:] = -1
    matches = assign(boxes, scores, ANCHORS, labels)
    found = [(s, int(matches.anchors[s, n, k]), n) for s, n, k in matches.keeps.nonzero().tolist()]
    assert matches.matched.nonzero().tolist() == sorted([s, anchor] for s, anchor, _ in found)
    for sample, count in enumerate(counts):
        expected, claims = simota(boxes[sample], scores[sample], labels[sample, :count])
        assert {anchor: label for s, anchor, label in found if s == sample} == expected
        contested += sum(len(claimants) > 1 for claimants in claims.values())
    assert len(found) > 14 and contested


def test_the_loss_of_one_match_is_yoloxs():
    raw = torch.zeros(1, len(ANCHORS), 7)
    raw[..., 2:4] = -10  # Every box is a speck, but for the 8x8 one that fills the first cell.
    raw[0, 0, :4] = torch.tensor([0.5, 0.5, 0, 0])
    labels = torch.tensor([[[0.0, 0, 8, 16, 1, 0, 1]]])
    expected = 5 * (1 - 0.5**2) + (len(ANCHORS) + 2) * math.log(2)
    assert detection_loss(raw, ANCHORS, labels).item() == pytest.approx(expected)
    with_l1 = detection_loss(raw, ANCHORS, labels, with_l1=True).item()
    assert with_l1 == pytest.approx(expected + 0.5 + math.log(2))


def test_a_batch_without_labels_only_lowers_objectness():
    raw = torch.zeros(2, len(ANCHORS), 7, requires_grad=True)
    detection_loss(raw, ANCHORS, torch.full((2, 1, 7), -1.0), with_l1=True).backward()
    assert (raw.grad[..., 4] > 0).all() and raw.grad.count_nonzero() == 2 * len(ANCHORS)


def test_descending_the_spike_penalty_removes_spikes():
    network = lively_network()
    bins = torch.from_numpy(poisson_bins(network.config.settings, 0)[np.newaxis])
    before = synaptic_activity(network, dict(network.run(bins)))
    before.backward()
    torch.optim.Adam([p for n, p in network.named_parameters() if "bn.bias" in n], 0.1).step()
    assert 0 < synaptic_activity(network, dict(network.run(bins))) < 0.9 * before
