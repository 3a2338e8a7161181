"""The builder of ONNX models, into which each op writes its own equation."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, checker, helper, numpy_helper

from eas_neuro.errors import UserError

OPSET = 17

Operand = str | float | NDArray
Shape = Sequence[int | str | None]


class Writer:
    """Collects the operators and constants of an ONNX model.

    `values` has the tensor of each of the graph's values, as [steps * batch, C, H, W]. A `batched`
    model takes [batch, steps, C, H, W]. `channels_last` asks ops to prefer matrix products. The
    methods add to the model and give the name of the result. What is asked for twice is written
    once.
    """

    def __init__(self, steps: int, batched: bool, channels_last: bool) -> None:
        self.steps, self.batched, self.channels_last = steps, batched, channels_last
        self._inputs: list[ValueInfoProto] = []
        self._nodes: dict[str, NodeProto] = {}
        self._constants: dict[tuple, TensorProto] = {}
        self._bytes = 0
        self.values: dict[str, str] = {}

    def input(self, name: str, shape: Shape, dtype: DTypeLike) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def window(self, name: str, shape: Sequence[int]) -> str:
        """Add an input that has [steps, C, H, W] for each window."""
        if not self.batched:
            return self.input(name, shape, np.float32)
        x = self.input(name, ("batch", *shape), np.float32)
        x = self.op("Transpose", x, perm=[1, 0, 2, 3, 4])
        return self.op("Reshape", x, self.integers(-1, *shape[1:]))

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        array = np.asarray(value, dtype, order="C")
        key = array.dtype, array.shape, hashlib.sha1(array.data).digest()
        if key not in self._constants:
            self._bytes += array.nbytes
            if self._bytes > checker.MAXIMUM_PROTOBUF:
                raise UserError("The network's weights pass 2 GB, which one ONNX file cannot hold.")
            self._constants[key] = numpy_helper.from_array(
                array, f"/constant{len(self._constants)}"
            )
        return self._constants[key].name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        """Add an operator of one result. An input that is not a name becomes a float constant."""
        return self.results(1, kind, *inputs, **attributes)[0]

    def results(self, count: int, kind: str, *inputs: Operand, **attributes: Any) -> list[str]:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        if (key := repr((count, kind, names, attributes))) not in self._nodes:
            results = [f"/{kind}{len(self._nodes)}.{index}" for index in range(count)]
            # ONNX Runtime 1.20 names a fused node after its parts, and refuses two of one name.
            self._nodes[key] = helper.make_node(kind, names, results, results[0], **attributes)
        return list(self._nodes[key].output)

    def to_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def to_channels_last(self, x: str) -> str:
        return self.op("Transpose", x, perm=[0, 2, 3, 1])

    def to_channels_first(self, x: str) -> str:
        return self.op("Transpose", x, perm=[0, 3, 1, 2])

    def channels(self, x: str, start: int, stop: int) -> str:
        return self.op("Slice", x, *map(self.integers, (start, stop, 1)))

    def split(self, x: str, steps: int) -> list[str]:
        return self.results(steps, "Split", x, axis=0) if steps > 1 else [x]

    def finish(self, outputs: Mapping[str, tuple[str, Shape]]) -> ModelProto:
        """Build the model whose outputs are these tensors, given by name and with their shapes."""
        nodes = [helper.make_node("Identity", [x], [name]) for name, (x, _) in outputs.items()]
        needed = {x for x, _ in outputs.values()}
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        described = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, (_, shape) in outputs.items()
        ]
        constants = [constant for constant in self._constants.values() if constant.name in needed]
        graph = helper.make_graph(nodes[::-1], "eas-neuro", self._inputs, described, constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
