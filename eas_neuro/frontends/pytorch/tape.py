"""The float graph that a forward pass has built so far, and where its tensors lie in that graph.

Each entry of a tensor has an address: a value of the graph, a frame (one step of one window), and
an offset in that frame's [C, H, W]. Addresses are kept beside the tensor's storage, so views and
writes in place need no rules, and a copy is the same call on the addresses. Ops that compute `read`
the addresses back, which is where a concatenation or a flattening first becomes an op.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.obstacles import Misarranged, Unsupported, Untraceable
from eas_neuro.graph.graph import infer

# A pass runs on two windows, so that the batch's axis shows in the addresses.
BATCH = 2
_OFFSET_BITS, _FRAME_BITS = 32, 10
_VALUE_SHIFT = _OFFSET_BITS + _FRAME_BITS
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
# Unless a layer reads it, a selection of entries becomes a dense layer only up to this size.
_MAX_SELECTION = 1 << 20
_REARRANGED = (
    "reads a tensor that is cropped, flipped or reshaped. Up to the last spike, tensors may be "
    "flattened, joined along channels, and sliced by channel or with a stride"
)

Label = Callable[[str], tuple[str, str]]
"""Gives the name and the stage of a module's op, from the module's qualified name."""


@dataclass(frozen=True, eq=False)
class StandIn(op.Node):
    """Takes the place of an op that cannot be converted, so that the pass can go on past it."""

    edge: op.TensorType
    fault: str
    arity = None

    def infer(self, inputs: Sequence[op.TensorType], steps: int) -> op.TensorType:
        return self.edge


@dataclass(frozen=True)
class Operand:
    """A tensor that holds frames of one value. `frames` has the tensor's axes of time and batch."""

    name: str
    edge: op.TensorType
    frames: Tensor

    @property
    def steps(self) -> Tensor:
        return self.frames // BATCH

    @property
    def windows(self) -> Tensor:
        return self.frames % BATCH


class Tape:
    """The ops that a pass has recorded so far, and the address of each entry of its tensors.

    Args:
        steps: The network's time steps.
        label: Names the ops.
        reserved: The neuron modules, whose names no other op may take.

    Attributes:
        scope: The modules that are running, outermost first.
        partial_sums: The value and the steps that each running total of a time loop holds.
        tainted: The values that follow a stand-in or a host op, with no neurons between.
    """

    def __init__(self, steps: int, label: Label, reserved: Collection[str]) -> None:
        self.steps, self.label = steps, label
        self.nodes: dict[str, op.Node] = {}
        self.edges: dict[str, op.TensorType] = {}
        self.scope = [""]
        self.partial_sums: dict[str, tuple[str, frozenset[int]]] = {}
        self.tainted: set[str] = set()
        self._reserved = {"", *(label(name)[0] for name in reserved)}
        self._values = [""]  # Constants have the address 0.
        self._indices: dict[str, int] = {}
        self._untraceable: set[str] = set()
        self._alike: dict[str, str] = {}
        self._numbered = Counter[str]()
        self._addresses: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()

    def addresses(self, x: Tensor) -> Tensor:
        """The addresses of x's entries. They are a view, so a write moves every alias of x too."""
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
        starts = self._indices[name] << _VALUE_SHIFT | frames << _OFFSET_BITS
        return starts[..., None] + torch.arange(self.edges[name].size)

    def values_at(self, addresses: Tensor) -> list[str]:
        """The names of the values that these entries belong to."""
        indices = (addresses >> _VALUE_SHIFT).unique_consecutive().unique().tolist()
        return [self._values[index] for index in indices if index]

    def check(self, addresses: Tensor) -> None:
        """Raise `Untraceable` if an obstacle has left nothing known of one of these entries."""
        if self._untraceable and not self._untraceable.isdisjoint(self.values_at(addresses)):
            raise Untraceable

    def belongs_to(self, addresses: Tensor, name: str) -> Tensor:
        """Which of these entries are of the named value."""
        return addresses >> _VALUE_SHIFT == self._indices[name]

    def moved(self, addresses: Tensor, name: str) -> Tensor:
        """The same frames and offsets, in another value."""
        return addresses & (1 << _VALUE_SHIFT) - 1 | self._indices[name] << _VALUE_SHIFT

    def positions(self, addresses: Tensor, names: Sequence[str]) -> Tensor:
        """Where each entry lies among these values' [steps, C, H, W], laid end to end."""
        positions, start = torch.zeros_like(addresses), 0
        for name in names:
            own, edge = self.belongs_to(addresses, name), self.edges[name]
            steps, offsets = frames_of(addresses[own]) // BATCH, addresses[own] & _OFFSET_MASK
            positions[own] = start + steps * edge.size + offsets
            start += edge.steps * edge.size
        return positions

    def insert(self, node: op.Node) -> str:
        """Add an op under its own name, and return that."""
        self.check_whole(*node.sources)
        try:
            self._define(infer(node, self.edges, self.steps))
        except op.GraphError as error:
            raise Misarranged(str(error).removeprefix(f"{node.name} ").rstrip(".")) from None
        self.nodes[node.name] = node
        inherits = not (node.fires or self.tainted.isdisjoint(node.sources))
        if inherits or isinstance(node, StandIn | op.Gather):
            self.tainted.add(node.name)
        return node.name

    def add(self, kind: Callable[..., op.Node], sources: list[str], *values: Any) -> str:
        """Add an op of the running module. Each turn of a time loop finds the same one."""
        name, stage = self.label(self.scope[-1])
        node = kind("", stage, tuple(sources), *values)
        if (key := digest(node)) not in self._alike:
            stem = f"{name}.{type(node).__name__.lower()}".lstrip(".")
            self._alike[key] = self.insert(replace(node, name=self.free_name(name, stem)))
        return self._alike[key]

    def free_name(self, name: str, stem: str) -> str:
        """The name if no op has it, or else the stem, with a number if need be."""
        while name in self._reserved or name in self.edges:
            self._numbered[stem] += 1
            name = f"{stem}{self._numbered[stem]}" if self._numbered[stem] > 1 else stem
        return name

    def stand_in(self, y: Tensor, inputs: Sequence[Tensor], fault: str) -> str:
        """Give y the addresses of a `StandIn` that reads the inputs, and return its name."""
        read = [self.addresses(x) for x in inputs if self.follows_input(x)]
        names = list(dict.fromkeys(name for x in read for name in self.values_at(x)))
        names = names or [next(iter(self.edges))]
        sources = [self.partial_sums.get(name, (name,))[0] for name in names]
        found = (_leading_frames(x, y.shape) for x in read if self._untraceable.isdisjoint(names))
        if (frames := next((x for x in found if x is not None), None)) is None:
            name = self.add(StandIn, sources, op.TensorType(1, 1, 1, 1, axes="WC"), fault)
            self._untraceable.add(name)
            self.addresses(y).fill_(self._indices[name] << _VALUE_SHIFT)
            return name
        shape, steps = y.shape[frames.ndim :], max(self.edges[name].steps for name in names)
        channels, height, width = shape if len(shape) == 3 else (shape.numel(), 1, 1)
        axes: Any = "T" * (steps > 1) + ("CHW" if len(shape) == 3 else "C")
        name = self.add(
            StandIn, sources, op.TensorType(steps, height, width, channels, axes=axes), fault
        )
        self.addresses(y).copy_(self.place(name, frames).view(y.shape))
        return name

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
        """Find the value that x holds, whose entries lie along its last `axes` axes."""
        return self.resolve(self.addresses(x), axes)

    def resolve(self, addresses: Tensor, axes: int | None = None) -> Operand:
        """Find the value at these addresses, adding the ops that assemble it from others.

        Raises:
            Unsupported: The entries are not whole frames of a value that ops can assemble.
        """
        self.check(addresses)
        lead = addresses.ndim - (feature_axes(addresses) if axes is None else axes)
        shape, rows = addresses.shape[lead:], addresses.reshape(addresses.shape[:lead].numel(), -1)
        frames = frames_of(rows[:, 0])
        pattern = rows[0] - (frames[0] << _OFFSET_BITS)
        if not rows.all():
            raise Unsupported(
                "reads a tensor that was padded, joined or overwritten with constants"
            )
        regular = torch.equal(rows, pattern + (frames[:, None] << _OFFSET_BITS))
        if not regular or frames_of(pattern).any():
            if (frames_of(rows) == frames[:, None]).all():
                raise Misarranged("works along only some of [C, H, W]. Flatten them all first")
            raise Misarranged("mixes time steps, or windows of the batch")
        frame = pattern.view(shape if len(shape) == 3 else (-1, 1, 1))
        name = self._assemble(frame, len(shape), for_layer=axes is not None)
        return Operand(name, self.edges[name], frames.view(addresses.shape[:lead]))

    def _assemble(self, pattern: Tensor, axes: int, for_layer: bool) -> str:
        """Add the op that gives one frame of [C, H, W] with these addresses."""
        indices, counts = (pattern[:, 0, 0] >> _VALUE_SHIFT).unique_consecutive(return_counts=True)
        parts = []
        if (pattern >> _VALUE_SHIFT != pattern[:, :1, :1] >> _VALUE_SHIFT).any():
            raise Misarranged(_REARRANGED)
        for index, run in zip(indices.tolist(), pattern.split(counts.tolist()), strict=True):
            name = self._values[index]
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
            elif axes == 3 or (axes == 1 and (for_layer or len(run) * edge.size <= _MAX_SELECTION)):
                parts.append(self._select(name, offsets))
            else:
                raise Misarranged(_REARRANGED)
        return self.add(op.Concat, parts) if parts[1:] else parts[0]

    def _select(self, name: str, offsets: Tensor) -> str:
        """Add the op that takes some channels, at every n-th pixel or with pixels repeated."""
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
        raise Misarranged(_REARRANGED)

    def _define(self, edges: dict[str, op.TensorType]) -> None:
        for name in (name for name in edges if name not in self.edges):
            self._indices[name] = len(self._values)
            self._values.append(name)
        self.edges |= edges


def frames_of(addresses: Tensor) -> Tensor:
    """Each entry's frame, which is its step times `BATCH`, plus its window."""
    return addresses >> _OFFSET_BITS & (1 << _FRAME_BITS) - 1


def without_steps(addresses: Tensor) -> Tensor:
    """The addresses of the same entries at the first step."""
    return addresses - (frames_of(addresses) // BATCH * BATCH << _OFFSET_BITS)


def _leading_frames(addresses: Tensor, shape: torch.Size) -> Tensor | None:
    """The frames along the first axes, if each holds one frame and `shape` starts the same."""
    for lead in range(1, min(addresses.ndim, len(shape), 2) + 1):
        rows = addresses.reshape(addresses.shape[:lead].numel(), -1)
        frames = frames_of(rows).amax(1, keepdim=True)
        alike = shape[:lead] == addresses.shape[:lead] and shape.numel()
        if alike and ((frames_of(rows) == frames) | (rows == 0)).all():
            return frames.view(shape[:lead])
    return None


def feature_axes(addresses: Tensor) -> int:
    """How many axes follow the last one of time or batch."""
    for axis in reversed(range(addresses.ndim)):
        line = addresses.movedim(axis, -1)[(0,) * (addresses.ndim - 1)]
        if len(frames_of(line).unique()) > 1:
            return addresses.ndim - 1 - axis
    return addresses.ndim


def digest(*values: Any) -> str:
    """Hash ops, with their weights."""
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
