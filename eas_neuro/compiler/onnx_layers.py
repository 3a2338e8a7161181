"""The detector's layers as float ONNX operators, on values of [steps, channels, rows, columns]."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from eas_neuro.compiler.folding import Weights, decay
from eas_neuro.compiler.onnx_writer import Writer
from eas_neuro.frontends.eas_snn.architecture import BATCH_NORM_EPS, PREDICTIONS, STRIDES, Layer
from eas_neuro.settings import Settings


class LayerWriter(Writer):
    def __init__(self, weights: Weights, settings: Settings) -> None:
        super().__init__()
        self.weights, self.settings = weights, settings

    def detect(self, layers: Sequence[Layer], given: Mapping[str, str]) -> bytes:
        """Run the layers on the values `given` for their sources, and finish with `rows`."""
        values = dict(given)
        stems = {layer.name for layer in layers if layer.kind == "stem"}
        for layer in layers:
            x = self._layer(layer, [values[name] for name in layer.sources])
            if layer.kind == "conv" and layer.spiking:
                steps = self.settings.slices if layer.sources[0] in stems else self.settings.T
                x = self._fire(x, steps, decay(self.weights, layer))
            elif layer.kind in ("stem", "conv"):
                x = self._activate(x)
            values[layer.name] = x
        predicted = (values[layer.name] for layer in layers if layer.kind == "predict")
        levels = [
            self._decode(stride, *(next(predicted) for _ in PREDICTIONS)) for stride in STRIDES
        ]
        anchors = sum(math.prod(self.settings.input_size) // stride**2 for stride in STRIDES)
        rows = self.op("Concat", *levels, axis=0)
        return self.finish(rows, "rows", (anchors, 5 + self.settings.num_classes))

    def convolve(self, x: str, layer: Layer) -> str:
        """The checkpoint's own weights, with the batch norm left for the runtime to fold."""
        weight = self.weights[layer.weight_key]
        if layer.kind == "predict":
            return self.conv(x, weight, self.weights[f"{layer.name}.bias"])
        if layer.kind == "stem":
            # SpaceToDepth takes each block's pixels in row order, and the stem in column order.
            x = self.op("SpaceToDepth", x, blocksize=2)
            weight = np.concatenate([np.split(weight, 4, 1)[block] for block in (0, 2, 1, 3)], 1)
        return self.normalize(self.conv(x, weight, stride=layer.stride), f"{layer.name}.bn")

    def normalize(self, x: str, module: str) -> str:
        keys = ("weight", "bias", "running_mean", "running_var")
        statistics = (self.weights[f"{module}.{key}"] for key in keys)
        return self.op("BatchNormalization", x, *statistics, epsilon=BATCH_NORM_EPS)

    def _layer(self, layer: Layer, inputs: list[str]) -> str:
        x = inputs[0]
        match layer.kind:
            case "add":
                return self.op("Add", *inputs)
            case "concat":
                return self.op("Concat", *inputs, axis=1)
            case "pool":
                size = layer.kernel
                return self.op("MaxPool", x, kernel_shape=[size] * 2, pads=[size // 2] * 4)
            case "upsample":
                nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return self.op("Resize", x, "", np.array([1, 1, 2, 2]), **nearest)
            case "rate":
                return self.op("ReduceMean", x, axes=[0])
        return self.convolve(x, layer)

    def _activate(self, x: str) -> str:
        match self.settings.act:
            case "silu":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "relu":
                return self.op("Relu", x)
            case "lrelu":
                return self.op("LeakyRelu", x, alpha=0.1)

    def _fire(self, currents: str, steps: int, kept: float) -> str:
        """PLIF neurons. A single step of currents drives every step."""
        spikes, carried = [], None
        for step in range(self.settings.T):
            potential = currents if steps == 1 else self.cut(currents, 0, step, step + 1)
            if carried:
                potential = self.op("Add", self.op("Mul", carried, kept), potential)
            spikes.append(self.to_float(self.op("GreaterOrEqual", potential, 1)))
            carried = self.op("Sub", potential, spikes[-1])
        return self.op("Concat", *spikes, axis=0)

    def _decode(self, stride: int, *predictions: str) -> str:
        box, objectness, classes = predictions
        height, width = (side // stride for side in self.settings.input_size)
        cells = np.indices((height, width))[None, ::-1]
        centre = self.op("Mul", self.op("Add", self.cut(box, 1, 0, 2), cells), stride)
        size = self.op("Mul", self.op("Exp", self.cut(box, 1, 2, 4)), stride)
        scores = (self.op("Sigmoid", x) for x in (objectness, classes))
        columns = self.op("Concat", centre, size, *scores, axis=1)
        flat = self.op("Reshape", columns, self.integers(-1, height * width))
        return self.op("Transpose", flat, perm=[1, 0])
