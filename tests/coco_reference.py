"""Scores from pycocotools, COCO's own implementation."""

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_scores(truth, found):
    """mAP, mAP50 and mAP75."""
    matcher = COCOeval(truth, found, "bbox")
    matcher.evaluate()
    matcher.accumulate()
    matcher.summarize()
    return matcher.stats[:3].tolist()


def reference_scores(windows, classes):
    """Those scores for (labels, boxes) pairs."""
    labels, boxes = (
        [
            {"image_id": image, "category_id": category, "bbox": [x, y, w, h], "score": score}
            | {"area": w * h, "iscrowd": 0}
            for image, each in enumerate(side)
            for _, x, y, w, h, category, _, score in each.tolist()
        ]
        for side in zip(*windows, strict=True)
    )
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(windows))],
        "categories": [{"id": category} for category in range(classes)],
        "annotations": [label | {"id": number} for number, label in enumerate(labels, 1)],
    }
    truth.createIndex()
    return coco_scores(truth, truth.loadRes(boxes))
