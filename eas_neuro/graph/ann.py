"""The float part of the detector, which the host runs after the graph."""

from dataclasses import dataclass

from eas_neuro.errors import UserError
from eas_neuro.graph.nodes import Stage

# ONNX Runtime reads a tensor from outside the model only if the tensor has an entry with this key,
# and protobuf stores strings as they are. So a model without these bytes can open no file.
_EXTERNAL_DATA_KEY = b"location"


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

    def __post_init__(self) -> None:
        if _EXTERNAL_DATA_KEY in self.onnx:
            raise UserError("The ANN part points to data outside the bundle, which is never read.")
