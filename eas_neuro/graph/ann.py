"""The float part of the detector, which the host runs after the graph."""

from dataclasses import dataclass

from eas_neuro.graph.nodes import Stage


@dataclass(frozen=True)
class AnnLayer:
    """One convolution of the ANN part, padded by `kernel // 2`, on an input of the given size.

    A spiking head's predictor only adds weights. `adds` then names the `Count` that it reads.
    """

    name: str
    stage: Stage
    height: int
    width: int
    in_channels: int
    out_channels: int
    kernel: int
    stride: int
    adds: str | None = None


@dataclass(frozen=True)
class Ann:
    """An ONNX model with an input for each output of the graph, of the same name, shape and type.

    It gives a row for each anchor: centre x, centre y, width and height in input pixels, then
    objectness and each class's probability. `bits` is the width of its weights.
    """

    onnx: bytes
    layers: tuple[AnnLayer, ...]
    bits: int = 32
