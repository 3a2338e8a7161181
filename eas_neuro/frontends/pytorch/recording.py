"""The float graph that a forward pass has built so far, and where its tensors lie in that graph.

Each entry of a tensor has an address: a value of the graph, a frame (one step of one window), and
an offset in that frame's [C, H, W]. Addresses are kept beside the tensor's storage, so views and
writes in place need no rules, and a copy is the same call on the addresses. Ops that compute `read`
the addresses back, which is where a concatenation or a flattening first becomes an op.
"""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.graph.graph import infer

# A pass runs on two windows, so that the batch's axis shows in the addresses.
BATCH = 2
_OFFSET_BITS, _FRAME_BITS = 32, 10
_VALUE_SHIFT = _OFFSET_BITS + _FRAME_BITS

Label = Callable[[str], tuple[str, str]]
"""From a module's qualified name to the name and the stage of its op."""


class Unsupported(Exception):
    """What an op does that cannot be converted. The text follows the layer's name."""


class Refused(Exception):
    """An op reads a tensor that could not be converted. It matters once that reaches an output."""


@dataclass(frozen=True)
class Operand:
    """A tensor as a value of the graph. `frames` has its axes of time and batch."""

    name: str
    edge: op.TensorType
    frames: Tensor

    @property
    def steps(self) -> Tensor:
        return self.frames // BATCH

    @property
    def windows(self) -> Tensor:
        return self.frames % BATCH


class Recording:
    """`reserved` names are those of neuron modules, which no other op may take."""

    def __init__(self, steps: int, label: Label, reserved: Collection[str]) -> None:
        self.steps, self.label = steps, label
        self.nodes: dict[str, op.Node] = {}
        self.edges: dict[str, op.TensorType] = {}
        self.scope = [""]
        """The modules that are running, outermost first."""
        self.partial_sums: dict[str, tuple[str, frozenset[int]]] = {}
        """The value and the steps that each running total of a time loop holds."""
        self._reserved = {label(name)[0] for name in reserved}
        self._values: list[str | Refused | None] = [None]  # Constants have the address 0.
        self._alike: dict[str, str] = {}
        self._addresses: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()

    def addresses(self, x: Tensor) -> Tensor:
        """A view, so writing to it moves every alias of x too."""
        storage = x.untyped_storage()
        if storage not in self._addresses:
            size = storage.nbytes() // x.element_size()
            self._addresses[storage] = torch.zeros(size, dtype=torch.int64)
        return self._addresses[storage].as_strided(x.shape, x.stride(), x.storage_offset())

    def knows(self, x: Tensor) -> bool:
        return x.untyped_storage() in self._addresses

    def follows_input(self, x: object) -> bool:
        return isinstance(x, Tensor) and self.knows(x) and bool(self.addresses(x).any())

    def place(self, name: str, frames: Tensor) -> Tensor:
        """The addresses of these frames of a value, with a last axis for [C, H, W]."""
        starts = self._values.index(name) << _VALUE_SHIFT | frames << _OFFSET_BITS
        return starts[..., None] + torch.arange(self.edges[name].size)

    def refuse(self, x: Tensor, refusal: Refused) -> None:
        self._values.append(refusal)
        self.addresses(x).fill_(len(self._values) - 1 << _VALUE_SHIFT)

    def check(self, addresses: Tensor) -> None:
        """Raise the refusal of any op that gave these entries."""
        for index in (addresses >> _VALUE_SHIFT).unique_consecutive().tolist():
            if isinstance(value := self._values[index], Refused):
                raise value

    def insert(self, node: op.Node) -> str:
        """Add an op under its own name."""
        self.check_whole(*node.sources)
        try:
            self._define(infer(node, self.edges, self.steps))
        except op.GraphError as error:
            raise Unsupported(str(error).removeprefix(f"{node.name} ").rstrip(".")) from None
        self.nodes[node.name] = node
        return node.name

    def add(self, kind: Callable[..., op.Node], sources: list[str], *values: Any) -> str:
        """Add an op of the running module. Each turn of a time loop finds the same one."""
        name, stage = self.label(self.scope[-1])
        node = kind("", stage, tuple(sources), *values)
        if (key := digest(node)) not in self._alike:
            stem = f"{name}.{type(node).__name__.lower()}".lstrip(".")
            names = [name, stem, *(f"{stem}{n}" for n in range(2, len(self.edges) + 3))]
            taken = {"", *self._reserved, *self.edges}
            self._alike[key] = self.insert(
                replace(node, name=next(name for name in names if name not in taken))
            )
        return self._alike[key]

    def partial_sum(self, source: str, steps: frozenset[int]) -> str:
        if len(steps) == self.edges[source].steps:
            return self.add(op.TimeSum, [source])
        name = f"{source} at steps {sorted(steps)}"
        self.partial_sums[name] = source, steps
        self._define({name: replace(self.edges[source], steps=1)})
        return name

    def check_whole(self, *names: str) -> None:
        if not self.partial_sums.keys().isdisjoint(names):
            raise Unsupported("adds only some time steps. A sum must take them all")

    def read(self, x: Tensor, axes: int | None = None) -> Operand:
        """The value that x holds, whose entries lie along its last `axes` axes."""
        return self.resolve(self.addresses(x), axes)

    def resolve(self, addresses: Tensor, axes: int | None = None) -> Operand:
        lead = addresses.ndim - (feature_axes(addresses) if axes is None else axes)
        shape, rows = addresses.shape[lead:], addresses.reshape(addresses.shape[:lead].numel(), -1)
        self.check(rows[0])
        frames = frames_of(rows[:, 0])
        pattern = rows[0] - (frames[0] << _OFFSET_BITS)
        if not rows.all():
            raise Unsupported("joins constants to values that depend on the input")
        regular = torch.equal(rows, pattern + (frames[:, None] << _OFFSET_BITS))
        if not regular or frames_of(pattern).any():
            self.check(rows)
            if (frames_of(rows) == frames[:, None]).all():
                raise Unsupported("works along only some of [C, H, W]. Flatten them all first")
            raise Unsupported(
                "mixes time steps or windows of the batch. Time must come first, then the batch"
            )
        name = self._assemble(pattern.view(shape if len(shape) == 3 else (-1, 1, 1)), len(shape))
        return Operand(name, self.edges[name], frames.view(addresses.shape[:lead]))

    def _assemble(self, pattern: Tensor, axes: int) -> str:
        """The op that gives one frame of [C, H, W] with these addresses."""
        indices, counts = (pattern[:, 0, 0] >> _VALUE_SHIFT).unique_consecutive(return_counts=True)
        parts = []
        for index, run in zip(indices.tolist(), pattern.split(counts.tolist()), strict=True):
            name = self._values[index]
            assert isinstance(name, str)
            edge, offsets = self.edges[name], run - (index << _VALUE_SHIFT)
            order = torch.arange(edge.size)
            whole = (
                offsets.numel() % edge.size == 0 and (offsets.view(-1, edge.size) == order).all()
            )
            if whole and axes == 2 and offsets.numel() == pattern.numel() == edge.size:
                return name  # Such as [C, H * W], which only a later op gives a meaning.
            if whole and offsets.shape[1:] in ((edge.height, edge.width), (1, 1)):
                flat = "H" in edge.axes and (axes < 3 or offsets.shape[1:] != edge.shape[1:3])
                part = self.add(op.Flatten, [name]) if flat else name
                parts += [part] * (offsets.numel() // edge.size)
            else:
                parts.append(self._select(name, offsets))
        return self.add(op.Concat, parts) if parts[1:] else parts[0]

    def _select(self, name: str, offsets: Tensor) -> str:
        """Some of a value's channels, each at every n-th pixel or with its pixels repeated."""
        edge, (channels, height, width) = self.edges[name], offsets.shape
        if 0 <= offsets.min() <= offsets.max() < edge.size:
            source = torch.arange(edge.size).view(edge.channels, edge.height, edge.width)
            factor = height // edge.height, width // edge.width
            larger = source.repeat_interleave(factor[0], 1).repeat_interleave(factor[1], 2)
            if torch.equal(offsets, larger):
                return self.add(op.Upsample, [name], factor)
            stride = max(edge.height // height, 1), max(edge.width // width, 1)
            channel, row, column = np.unravel_index(offsets[:, 0, 0].numpy(), source.shape)
            picked = (
                source[c, r :: stride[0], k :: stride[1]]
                for c, r, k in zip(channel, row, column, strict=True)
            )
            inside = row.max() < stride[0] and column.max() < stride[1]
            if inside and all(map(torch.equal, picked, offsets)):
                weights = np.zeros((channels, *stride, edge.channels), np.float32)
                weights[np.arange(channels), row, column, channel] = 1
                selection = op.FloatConv(weights, np.zeros(channels), stride=stride)
                return self.add(op.Conv, [name], selection)
        raise Unsupported(
            f"reads {name} cropped, flipped or reshaped. Tensors may be flattened, joined along "
            "channels, and sliced by channel or with a stride"
        )

    def _define(self, edges: dict[str, op.TensorType]) -> None:
        self._values += [name for name in edges if name not in self.edges]
        self.edges |= edges


def frames_of(addresses: Tensor) -> Tensor:
    return addresses >> _OFFSET_BITS & (1 << _FRAME_BITS) - 1


def feature_axes(addresses: Tensor) -> int:
    """How many axes follow the last one of time or batch."""
    for axis in reversed(range(addresses.ndim)):
        line = addresses.movedim(axis, -1)[(0,) * (addresses.ndim - 1)]
        if len(frames_of(line).unique()) > 1:
            return addresses.ndim - 1 - axis
    return addresses.ndim


def digest(*values: Any) -> str:
    """A hash of ops, with their weights."""
    sha = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            sha.update(repr((value.shape, value.dtype)).encode() + value.tobytes())
        elif is_dataclass(value):
            parts = (getattr(value, field.name) for field in fields(value))
            sha.update(digest(type(value).__name__, *parts).encode())
        else:
            sha.update((digest(*value) if isinstance(value, tuple) else f"{value!r},").encode())
    return sha.hexdigest()
