"""How a model's last layers become the output that its task decodes, in the graph and in torch."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from eas_neuro import graph as op
from eas_neuro.models.layers import PREDICTIONS, ROWS, STRIDES, LayerSpec

if TYPE_CHECKING:
    from torch import Tensor

_PRIOR = 0.01  # An untrained detector gives objectness and every class this probability.


class ModelOutput:
    """Joins a model's `predict` layers into its one output. Methods import torch when called."""

    def ops(self, predictors: Sequence[str]) -> list[op.Node]:
        """The float graph's ops after the named layers. The last op of all is the output."""
        raise NotImplementedError

    def initial_bias(self, predictor: LayerSpec) -> float | None:
        """The bias with which a `predict` layer starts training, if not PyTorch's default."""
        return None

    def predictions(self, maps: Sequence["Tensor"]) -> tuple["Tensor", ...]:
        """Turn the `predict` layers' maps [B, H, W, C] into what the task's `loss` takes."""
        raise NotImplementedError

    def decode(self, predictions: Sequence["Tensor"]) -> "Tensor":
        """Turn `predictions` into the values of the graph's output, as [B, rows, channels]."""
        raise NotImplementedError


class YoloxRows(ModelOutput):
    """A row for each anchor: a box's centre and size, its objectness, and each class's score."""

    def ops(self, predictors: Sequence[str]) -> list[op.Node]:
        count = len(PREDICTIONS)
        levels = [
            op.Concat(f"head.level{n}", "head", tuple(predictors[count * n : count * (n + 1)]))
            for n in range(len(STRIDES))
        ]
        return [*levels, op.DecodeBoxes(ROWS, "head", tuple(x.name for x in levels), STRIDES)]

    def initial_bias(self, predictor: LayerSpec) -> float | None:
        return None if ".reg_preds." in predictor.name else math.log(_PRIOR / (1 - _PRIOR))

    def predictions(self, maps: Sequence["Tensor"]) -> tuple["Tensor", ...]:
        """The undecoded rows [B, anchors, 5 + classes], and each anchor's column, row, stride."""
        from eas_neuro.tasks.detection.loss import rows_and_anchors

        count = len(PREDICTIONS)
        return rows_and_anchors([maps[n : n + count] for n in range(0, len(maps), count)], STRIDES)

    def decode(self, predictions: Sequence["Tensor"]) -> "Tensor":
        from eas_neuro.tasks.detection.loss import decode

        return decode(*predictions)


class ClassScores(ModelOutput):
    """One logit for each class, from a single `predict` layer whose map has one pixel."""

    def ops(self, predictors: Sequence[str]) -> list[op.Node]:
        return []

    def predictions(self, maps: Sequence["Tensor"]) -> tuple["Tensor", ...]:
        return (maps[0].flatten(1).float(),)

    def decode(self, predictions: Sequence["Tensor"]) -> "Tensor":
        return predictions[0][:, None]
