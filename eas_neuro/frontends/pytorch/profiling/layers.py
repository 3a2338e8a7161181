"""Counting one layer: a set of weights, or one place in the code that multiplies two tensors."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eas_neuro.frontends.pytorch.profiling.neurons import ModuleCall
from eas_neuro.frontends.pytorch.profiling.operations import CONVOLUTION, DENSE, Contraction
from eas_neuro.frontends.pytorch.profiling.synapses import SynapseStream, WeightPattern
from eas_neuro.frontends.pytorch.profiling.values import ValueRange, ValueStream


class LayerWork(NamedTuple):
    """A layer's work on one batch, counted both ways until the whole run shows which applies."""

    macs: float
    outputs: float
    ann_macs: float
    ann_outputs: float
    left_acs: float
    right_acs: float


class CallGroup:
    """A layer's calls with one shape of operands, during one batch.

    Attributes:
        streams: For the left and the right operand, what follows it, unless it holds weights.
        fan_outs: What each stream's total must be multiplied by to give ACs.
        leading: The axes that may hold the samples and the steps.
    """

    def __init__(self, layer: "LayerCounter", call: Contraction) -> None:
        self.calls, self.outputs = 0, math.prod(call.shape)
        self.streams: dict[int, ValueStream] = {}
        self._pointwise_axes: Sequence[int] = ()
        if (pattern := layer.pattern) and (x := call.left) is not None:
            lengths = call.shape[2:] if call.kind == CONVOLUTION else ()
            axes = len(lengths) + 1
            stream = SynapseStream(layer.values[0], x.shape[-axes:], lengths, pattern, call.sliding)
            self.leading = tuple(x.shape[:-axes])
            self.macs = math.prod(self.leading) * stream.synapses
            self.streams[0], self.fan_outs = stream, {0: 1}
            if len(lengths) in (1, 3):
                sides = zip(lengths, pattern.kernel, strict=True)
                self._pointwise_axes = [side for side, kernel in sides if kernel == 1]
            return
        self.macs, self.fan_outs = self.outputs * call.depth, {}
        # einsum flattens its operands, and puts an axis of 1 first if they share none.
        shape = call.shape[1:] if len(call.shape) == 3 and call.shape[0] == 1 else call.shape
        self.leading = tuple(shape[:-2] or shape[:1])
        for side, x in enumerate((call.left, call.right)):
            if x is not None and side in layer.values:
                self.streams[side] = ValueStream(layer.values[side])
                self.fan_outs[side] = self.macs // x.numel()

    def ann_share(self, samples: int, steps: int) -> float:
        """The share of these calls that an ANN would make, which runs one step in place of all."""
        first_two = self.leading[:2]
        if (
            math.prod(first_two[:1]) % (steps * samples) == 0
            or first_two in ((steps, samples), (samples, steps))
            or steps in self._pointwise_axes
        ):
            return 1 / steps
        # A recurrent layer may skip the first step, at which it has no input.
        if self.calls >= max(steps - 1, 2):
            return max(self.calls // steps, 1) / self.calls
        return 1

    def evident_steps(self, samples: int) -> int | None:
        """How many times each sample passed, or None if the shapes leave that open."""
        match self.leading:
            case (rows,) if rows % samples == 0:
                return self.calls * rows // samples
            case (steps, second, *_) if second == samples:
                return self.calls * steps
        return self.calls if self.calls > 1 else None


class LayerCounter:
    """Counts a layer's operations, and follows what kind of numbers it reads.

    Args:
        name: The layer's name in the tables.
        call: Its first call.
        sides: The operands that hold activations: 0 for the left, and 1 for the right.

    Attributes:
        followers: The calls of modules that ended after this layer, and before any other.
        effective_acs: NeuroBench's count over the whole run, as are the next two.
    """

    def __init__(self, name: str, call: Contraction, sides: Sequence[int]) -> None:
        self.name, self.kind = name, call.kind
        self.values = {side: ValueRange() for side in sides}
        has_weights = call.kind in (CONVOLUTION, DENSE)
        self.pattern = WeightPattern(call.right, call.sliding) if has_weights else None
        self.groups: dict[tuple, CallGroup] = {}
        self.followers: set[ModuleCall] = set()
        self.effective_acs = self.effective_macs = self.dense = 0.0

    def add(self, call: Contraction) -> None:
        """Count one call."""
        shapes = None if call.left is None else call.left.shape, call.shape
        if (group := self.groups.get(shapes)) is None:
            group = self.groups[shapes] = CallGroup(self, call)
        group.calls += 1
        operands = call.left, call.right
        for side, stream in group.streams.items():
            stream.add(operands[side])  # type: ignore[arg-type]

    def end_batch(self) -> list[float]:
        """Finish measuring a batch, and give its ACs by the left operand and by the right."""
        acs = [0.0, 0.0]
        for group in self.groups.values():
            for side, stream in group.streams.items():
                acs[side] += stream.take() * group.fan_outs[side]
        streams = list(self._synapse_streams())
        effective = sum(stream.effective for stream in streams)
        if any(stream.graded for stream in streams):
            self.effective_macs += effective
        else:
            self.effective_acs += effective
        for stream in streams:
            stream.effective, stream.graded = 0.0, False
        return acs

    def take_work(self, acs: Sequence[float], samples: int, steps: int) -> LayerWork:
        """The batch's work, after which the layer is ready for the next batch."""
        # Shapes that this batch did not use are dropped, so that memory cannot grow with them.
        self.groups = {shapes: group for shapes, group in self.groups.items() if group.calls}
        macs = outputs = ann_macs = ann_outputs = 0.0
        for group in self.groups.values():
            ann_calls = group.calls * group.ann_share(samples, steps)
            macs += group.calls * group.macs
            outputs += group.calls * group.outputs
            ann_macs += round(ann_calls * group.macs)
            ann_outputs += round(ann_calls * group.outputs)
            group.calls = 0
        self.dense += macs if self.pattern else 0
        return LayerWork(macs, outputs, ann_macs, ann_outputs, *acs)

    @property
    def spiking_side(self) -> int | None:
        """The operand whose values drive ACs, or None if the layer costs MACs.

        If both hold whole numbers, it is the one with the smaller ones, and the left on a tie.
        """
        sides = (side for side, values in self.values.items() if values.spikes)
        return min(sides, key=lambda side: max(self.values[side].peak, 1), default=None)

    @property
    def reason(self) -> str:
        """Why the layer costs ACs or MACs."""
        side = self.spiking_side
        if side is None:
            kinds = dict.fromkeys(values.describe() for values in self.values.values())
            return f"{self.kind} on {' and '.join(kinds) or 'weights alone'}"
        where = f", on the {('left', 'right')[side]}" if len(self.values) > 1 else ""
        return f"{self.kind} on {self.values[side].describe()}{where}"

    def _synapse_streams(self) -> Iterator[SynapseStream]:
        for group in self.groups.values():
            yield from (x for x in group.streams.values() if isinstance(x, SynapseStream))
