"""The detector's layers as float ONNX operators, on values of [steps, channels, rows, columns]."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from eas_neuro.architecture import PREDICTIONS, STRIDES, Layer
from eas_neuro.compiler.folding import decay, fold
from eas_neuro.settings import Settings

OPSET = 17
ROWS = "rows"


class Writer:
    """Collects one model. Each method adds operators and gives the name of their result."""

    def __init__(self, weights: Mapping[str, NDArray], settings: Settings) -> None:
        self.weights, self.settings = weights, settings
        self._inputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._spikes_flow = False

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: str | float | NDArray, **attributes: Any) -> str:
        """An input that is not a name becomes a float constant."""
        return self.op_with_results(1, kind, *inputs, **attributes)[0]

    def op_with_results(
        self, count: int, kind: str, *inputs: str | float | NDArray, **attributes: Any
    ) -> list[str]:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{kind}{len(self._nodes)}.{index}" for index in range(count)]
        self._nodes.append(helper.make_node(kind, names, results, **attributes))
        return results

    def to_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def cut(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.op("Slice", x, *map(self.integers, (start, stop, axis)))

    def conv(self, x: str, weight: NDArray, bias: NDArray, stride: int = 1) -> str:
        size = weight.shape[-1]
        shape = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return self.op("Conv", x, weight, bias, **shape)

    def convolve(self, x: str, weight: NDArray, bias: NDArray, layer: Layer) -> str:
        return self.conv(x, weight, bias, layer.stride)

    def predict(self, x: str, weight: NDArray, bias: NDArray) -> str:
        return self.conv(x, weight, bias)

    def detect(self, layers: Iterable[Layer], given: Mapping[str, str]) -> bytes:
        """Run the layers on the values `given` for their sources, and finish the model."""
        values, predictors = dict(given), []
        for layer in layers:
            values[layer.name] = self._layer(layer, [values[name] for name in layer.sources])
            if layer.kind == "predict":
                predictors.append(layer)
        levels = [
            self._decode(*(values[layer.name] for layer in level), stride=level[0].reduction)
            for level in zip(*[iter(predictors)] * len(PREDICTIONS), strict=True)
        ]
        self._nodes.append(helper.make_node("Concat", levels, [ROWS], axis=0))
        anchors = sum(math.prod(self.settings.input_size) // stride**2 for stride in STRIDES)
        shape = anchors, 5 + self.settings.num_classes
        rows = helper.make_tensor_value_info(ROWS, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self._nodes, "eas-snn", self._inputs, [rows], self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()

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
            case "predict":
                return self.predict(x, *fold(self.weights, layer))
        weight, bias = fold(self.weights, layer)
        if layer.kind == "stem":
            # SpaceToDepth takes each block's pixels in row order, and the stem in column order.
            x = self.op("SpaceToDepth", x, blocksize=2)
            weight = np.concatenate([np.split(weight, 4, 1)[block] for block in (0, 2, 1, 3)], 1)
        x = self.convolve(x, weight, bias, layer)
        return self._fire(x, layer) if layer.spiking else self._activate(x)

    def _activate(self, x: str) -> str:
        if self.settings.act == "silu":
            return self.op("Mul", x, self.op("Sigmoid", x))
        return (
            self.op("Relu", x)
            if self.settings.act == "relu"
            else self.op("LeakyRelu", x, alpha=0.1)
        )

    def _fire(self, x: str, layer: Layer) -> str:
        kept, spikes = decay(self.weights, layer), []
        # The first spiking layer may get one slice, which then drives every step.
        steps = self.settings.T if self._spikes_flow else self.settings.slices
        self._spikes_flow, carried = True, None
        for step in range(self.settings.T):
            potential = x if steps == 1 else self.cut(x, 0, step, step + 1)
            if carried:
                potential = self.op("Add", self.op("Mul", carried, kept), potential)
            spikes.append(self.to_float(self.op("GreaterOrEqual", potential, 1)))
            if step < self.settings.T - 1:
                carried = self.op("Sub", potential, spikes[-1])
        return self.op("Concat", *spikes, axis=0)

    def _decode(self, box: str, objectness: str, classes: str, stride: int) -> str:
        height, width = (side // stride for side in self.settings.input_size)
        cells = np.indices((height, width))[None, ::-1]
        centre = self.op("Mul", self.op("Add", self.cut(box, 1, 0, 2), cells), stride)
        size = self.op("Mul", self.op("Exp", self.cut(box, 1, 2, 4)), stride)
        scores = (self.op("Sigmoid", x) for x in (objectness, classes))
        columns = self.op("Concat", centre, size, *scores, axis=1)
        return self.op("Transpose", self.op("Reshape", columns, self.integers(-1, height * width)))
