"""What follows the last spike of a detector, such as an SSD's head, runs on the host."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from jelly_networks import Net, functional, layer, multi_step, neuron, run, spikes
from library_networks import in_float
from torch import nn
from torchvision.ops import batched_nms, box_convert, box_iou

from eas_neuro import Session, evaluate, export, read_bundle
from eas_neuro.events import BOX, EVENT, write_dat
from eas_neuro.frontends.pytorch import import_module
from eas_neuro.tasks.detection import score
from eas_neuro.tasks.detection.user_boxes import as_boxes

T, N, SIDE, WINDOW = 4, 3, 32, 100_000
X = spikes(T, N, 2, 8, 8)
GRID = torch.arange(4 * 36.0).view(36, 4) / 9 + 1


def rows(x):
    """[..., 8, 3, 6] as [..., 36 anchors, 4]."""
    return x.unflatten(-3, (2, 4)).movedim((-4, -3), (-2, -1)).flatten(-4, -2)


def in_place(m, x):
    y = rows(x).sum(0).sigmoid()
    y[..., :2] = (y[..., :2] * 2 - 0.5 + GRID[:, :2]) * 8
    y[..., 2:] = (y[..., 2:] * 2) ** 2 * GRID[:, 2:]
    return y


def distribution(m, x):
    """YOLOv8 takes a box's sides as the means of distributions, with a convolution."""
    return m.conv(x.mean(0).view(-1, 2, 4, 18).transpose(1, 2).softmax(1)).flatten(1, 2)


def corners(m, x):
    centre, size = rows(x.mean(0)).split(2, -1)
    centre, size = centre / 10 * GRID[:, 2:] + GRID[:, :2], (size / 5).exp() * GRID[:, 2:]
    return torch.cat([centre - size / 2, centre + size / 2], -1).clamp(0, 14)


HEADS = {
    "levels": lambda m, x: torch.cat([rows(x.mean(0)), rows(x.sum(0)[..., :2, 1:4])], 1),
    "every step": lambda m, x: rows(x).softmax(-1),
    "in place": in_place,
    "distribution": distribution,
    "corners": corners,
    "anchors returned": lambda m, x: (GRID, rows(x[-1]), GRID.expand(x.shape[1], -1, -1)),
    "anchors joined": lambda m, x: torch.cat([rows(x[-1]), GRID.expand(x.shape[1], -1, -1)], 2),
    "scores": lambda m, x: (y := rows(x.mean(0)).sigmoid())[..., :1] * y[..., 1:],
    "best class": lambda m, x: rows(x.mean(0)).log_softmax(2).max(-1).values,
    "dense on rows": lambda m, x: m.fc(rows(x.mean(0))).relu().sum(1),
    "some steps": lambda m, x: x[1:].mean(0).flip(-1),
    "functions": lambda m, x: 1 / F.softplus(x).sqrt() - (x.abs() + 1).log() + torch.maximum(x, -x),
}


def with_head(head):
    torch.manual_seed(0)
    body = multi_step(layer.Conv2d(2, 4, 3), neuron.IFNode(0.3), layer.Conv2d(4, 8, (4, 1)))
    return nn.Sequential(body, Net(head, conv=nn.Conv2d(4, 1, 1), fc=nn.Linear(4, 5)))


@pytest.mark.parametrize("name", HEADS)
def test_a_head_gives_what_the_module_returns(name, tmp_path):
    module = with_head(HEADS[name])
    expected = y if isinstance(y := run(module, X)[0], tuple) else (y,)
    network = import_module(module, X[:, :1])
    assert "input" not in export(module, tmp_path / "head.eas.h5", example=X[:, :1]).graph.outputs
    with Session(read_bundle(tmp_path / "head.eas.h5")) as session:
        quantized = y if isinstance(y := session(X), tuple) else (y,)
    for exact, close, y in zip(in_float(network.graph, X), quantized, expected, strict=True):
        torch.testing.assert_close(torch.tensor(exact), y, rtol=1e-4, atol=1e-5)
        assert close.shape == y.shape and np.abs(close - y.numpy()).mean() < 0.1 * y.std()


def test_the_onnx_model_decodes_too(tmp_path):
    module = with_head(corners)
    export(module, tmp_path / "head.onnx", example=X)
    session = onnxruntime.InferenceSession(tmp_path / "head.onnx")
    (found,) = session.run(None, {"input": X.transpose(0, 1).contiguous().numpy()})
    np.testing.assert_allclose(found, run(module, X)[0], atol=1e-4)


class SSD(nn.Module):
    """Two levels of anchors. It returns each one's corners and its classes' probabilities."""

    def __init__(self):
        super().__init__()

        def block(reads, gives, kernel, stride):
            conv = layer.Conv2d(reads, gives, kernel, stride, kernel // 2, bias=False)
            return multi_step(conv, layer.BatchNorm2d(gives), neuron.IFNode(v_reset=None))

        fine = nn.Sequential(block(2, 8, 5, 2), block(8, 16, 3, 2))
        self.levels = nn.ModuleList([fine, block(16, 16, 3, 2)])
        self.heads = nn.ModuleList(nn.Conv2d(16, 7, 3, padding=1) for _ in self.levels)
        cells = [(torch.arange(0, SIDE, step) + step / 2, side) for step, side in ((4, 9), (8, 14))]
        centres = [(torch.cartesian_prod(x, x).flip(1), side) for x, side in cells]
        self.register_buffer("anchors", torch.cat([F.pad(x, (0, 2), value=n) for x, n in centres]))

    def forward(self, x):
        maps = [
            head((x := level(x)).mean(0))
            for level, head in zip(self.levels, self.heads, strict=True)
        ]
        y, anchors = torch.cat([y.permute(0, 2, 3, 1).flatten(1, 2) for y in maps], 1), self.anchors
        centre = anchors[:, :2] + y[..., :2] / 4 * anchors[:, 2:]
        size = torch.exp(y[..., 2:4] / 4) * anchors[:, 2:]
        return torch.cat([centre - size / 2, centre + size / 2], -1), y[..., 4:].softmax(-1)


def decode(outputs):
    boxes, probabilities = (torch.as_tensor(y[0]) for y in outputs)
    scores, classes = probabilities[:, :2].max(1)
    kept = batched_nms(boxes, scores, classes, 0.4)[:5]
    return torch.column_stack([boxes, scores, classes])[kept].numpy()


def scenes(count, rng):
    """Each window holds a rectangle of events, whose polarity is its class, and some noise."""
    labels, parts = np.zeros(count, BOX), []
    for index, label in enumerate(labels):
        size, kind = rng.integers(8, 16, 2), rng.integers(2)
        corner, events = rng.integers(0, SIDE - size), np.zeros(2 * size.prod() + 40, EVENT)
        events["x"], events["y"] = (corner + rng.integers(0, size, (len(events), 2))).T
        events["p"], events["t"] = kind, index * WINDOW + rng.integers(1, WINDOW, len(events))
        events["x"][:40], events["y"][:40] = rng.integers(0, SIDE, (2, 40))
        parts.append(np.sort(events, order="t"))
        label["t"], label["class_id"] = (index + 1) * WINDOW, kind
        label["x"], label["y"], label["w"], label["h"] = *corner, *size
    events, bins = np.hstack(parts), np.zeros((count * T, 2, SIDE, SIDE), np.float32)
    np.add.at(bins, (events["t"] * T // WINDOW, events["p"], events["y"], events["x"]), 1)
    return events, labels, torch.tensor(bins).unflatten(0, (count, T)).transpose(0, 1)


def trained_ssd(rng):
    torch.manual_seed(0)
    module, steps = SSD(), 120
    optimizer = torch.optim.Adam(module.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.04, total_steps=steps)
    for _ in range(steps):
        _, labels, bins = scenes(12, rng)
        truth = box_convert(
            torch.tensor(np.stack([labels[key] for key in "xywh"], 1)), "xywh", "xyxy"
        )
        overlap = box_iou(truth, box_convert(module.anchors, "cxcywh", "xyxy"))
        matched = overlap > 0.8 * overlap.amax(1, keepdim=True)
        classes = torch.where(matched, torch.tensor(labels["class_id"].astype(int))[:, None], 2)
        functional.reset_net(module)
        boxes, probabilities = module(bins)
        loss = 10 * F.nll_loss((probabilities + 1e-6).log().transpose(1, 2), classes)
        (loss + (boxes - truth[:, None])[matched].abs().mean()).backward()
        optimizer.step(), optimizer.zero_grad(), schedule.step()
    return module.eval()


def test_an_ssd_scores_the_same_from_its_module_and_from_its_bundle(tmp_path):
    rng = np.random.default_rng(0)
    module, (events, labels, bins) = trained_ssd(rng), scenes(200, rng)
    write_dat(tmp_path / "scenes_td.dat", events, (SIDE, SIDE))
    np.save(tmp_path / "scenes_bbox.npy", labels)
    outputs = run(module, bins)[0]
    windows = [
        (labels[n : n + 1], as_boxes(decode([y[n : n + 1] for y in outputs]), time, 1, 2))
        for n, time in enumerate(labels["t"])
    ]
    expected = score(windows, ["off", "on"]).map
    bundle = export(module, example=bins[:, :4], settings={"window": -WINDOW // 1000})
    found = evaluate(bundle, tmp_path, decode=decode).map
    print(f"mAP {expected:.3f} from the module, and {found:.3f} from its bundle")
    assert expected > 0.4 and abs(found - expected) < 0.02
