"""The ANN part's convolutions as 8-bit matrix products, which need no data and cannot clip."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eas_neuro.compiler.folding import Weights, fold
from eas_neuro.compiler.onnx_layers import LayerWriter
from eas_neuro.frontends.eas_snn.architecture import Layer
from eas_neuro.settings import Settings

# An x86 CPU without VNNI adds two uint8 * int8 products in int16, and saturates past 2 * 255 * 64.
WEIGHT_MAX = 64

_CHANNELS_LAST, _CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


class IntegerWriter(LayerWriter):
    """Each input is scaled to uint8 by its own range in each window. The predictors stay float.

    ONNX Runtime cancels the transposes between layers when it loads the model.
    """

    def __init__(self, weights: Weights, settings: Settings) -> None:
        super().__init__(weights, settings)
        self._known_patches: dict[tuple[str, int, int], tuple[str, str, str]] = {}

    def convolve(self, x: str, layer: Layer) -> str:
        weight, bias = fold(self.weights, layer)
        if layer.kind == "predict":
            return self._predict(x, weight, bias)
        if (key := (x, layer.kernel, layer.stride)) not in self._known_patches:
            self._known_patches[key] = self._patches(x, layer)
        patches, scale, zero = self._known_patches[key]
        matrix = weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
        units = np.maximum(np.abs(matrix).max(0) / WEIGHT_MAX, 1e-20)
        whole = self.constant(np.rint(matrix / units), np.int8)
        y = self.to_float(self.op("MatMulInteger", patches, whole, zero))
        y = self.op("Add", self.op("Mul", y, self.op("Mul", scale, units)), bias)
        return self.op("Transpose", y, perm=_CHANNELS_FIRST)

    def _predict(self, x: str, weight: NDArray, bias: NDArray) -> str:
        y = self.op("MatMul", self.op("Transpose", x, perm=_CHANNELS_LAST), weight[:, :, 0, 0].T)
        return self.op("Transpose", self.op("Add", y, bias), perm=_CHANNELS_FIRST)

    def _patches(self, x: str, layer: Layer) -> tuple[str, str, str]:
        """What each output pixel reads, as one row of uint8, with its scale and its zero."""
        x = self.op("Transpose", x, perm=_CHANNELS_LAST)
        x, scale, zero = self.op_with_results(3, "DynamicQuantizeLinear", x)
        size, stride, padding = layer.kernel, layer.stride, layer.kernel // 2
        if size == 1:
            return x, scale, zero
        x = self.op("Pad", x, self.integers(*(0, padding, padding, 0) * 2), zero)
        sides = [
            side * stride // layer.reduction + 2 * padding for side in self.settings.input_size
        ]
        pixels = np.arange(np.prod(sides)).reshape(sides)
        reads = sliding_window_view(pixels, (size, size))[::stride, ::stride]
        x = self.op("Reshape", x, self.integers(pixels.size, -1))
        x = self.op("Gather", x, self.constant(reads, np.int32))
        return self.op("Reshape", x, self.integers(1, *reads.shape[:2], -1)), scale, zero
