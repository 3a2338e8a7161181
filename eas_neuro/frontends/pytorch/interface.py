"""How a module's input and outputs become those of its graph."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.arithmetic import ONE, REAL_MAX
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.compiler.fidelity import PoorLayer, poor_layers
from eas_neuro.errors import GraphError, UserError
from eas_neuro.frontends.imported import HOST, SETTING_NAMES, SPIKING, describe_imported, read_input
from eas_neuro.frontends.pytorch.neurons import is_neuron
from eas_neuro.frontends.pytorch.recording import BATCH, Recording, Unsupported, digest
from eas_neuro.frontends.pytorch.tracing import Tracer
from eas_neuro.graph.tensor_type import SPIKE_SUM_MAX, Axes
from eas_neuro.settings import canonical

log = logging.getLogger(__name__)

_AXES: dict[int, Axes] = {5: "TCHW", 4: "CHW", 3: "TC", 2: "C"}
_LEAST_MAX_COUNT = 15
_TRIED_WINDOWS = 4
# The relative error past which Q8.8 no longer holds the example.
_COARSE = 0.05


class Interface:
    """That of any SpikingJelly network. `windows` is the example, as [N, steps, C, H, W]."""

    takes = (
        "It must take [T, N, C, H, W] or [T, N, C], or a static [N, C, H, W] or [N, C], for any N. "
        "If it takes one step at a time, call functional.set_step_mode(module, 'm') first, or "
        "wrap it in layer.MultiStepContainer."
    )

    def __init__(
        self, module: nn.Module, example: NDArray | None, overrides: Mapping[str, Any]
    ) -> None:
        assert example is not None
        if example.ndim not in _AXES:
            raise UserError(f"The example has the shape {list(example.shape)}. {self.takes}")
        self.module, self.overrides, axes = (
            module,
            canonical(overrides, SETTING_NAMES),
            _AXES[example.ndim],
        )
        windows = example.swapaxes(0, 1) if "T" in axes else example[:, None]
        self.windows = windows if "H" in axes else windows[..., None, None]
        _, steps, channels, height, width = self.windows.shape
        self.edge = op.TensorType(steps, height, width, channels, axes=axes)

    @cached_property
    def busiest(self) -> NDArray:
        """The windows that hold most, since they test most."""
        sums = np.abs(self.windows).reshape(len(self.windows), -1).sum(1)
        return self.windows[np.argsort(-sums, kind="stable")[:_TRIED_WINDOWS]]

    def poor_layers(self, graph: op.Graph) -> list[PoorLayer]:
        """Of the module's graph, measured once for each format of its input."""
        if (edge := graph.input.edge) not in self._measured:
            self._measured[edge] = poor_layers(graph, self.busiest)
        return self._measured[edge]

    @cached_property
    def _measured(self) -> dict[op.TensorType, list[PoorLayer]]:
        return {}

    def label(self, module: str) -> tuple[str, str]:
        return module, SPIKING

    def as_input(self, windows: NDArray) -> Tensor:
        return torch.from_numpy(self.edge.to_source(np.moveaxis(windows, 2, -1)).copy())

    def steps(self, counted: int) -> int:
        """The network's steps, given the fewest that a layer of neurons ran."""
        if "T" in self.edge.axes:
            return self.edge.steps
        modes = {part.step_mode for part in self.module.modules() if is_neuron(part)}
        if counted == 1 and modes == {"s"}:
            raise UserError(f"{type(self.module).__name__} runs one step in a call. {self.takes}")
        return counted

    def begin(self, tracer: Tracer) -> op.Input:
        """Called before the pass."""
        taken = dict(self.module.named_modules())
        return op.Input("input" if "input" not in taken else "/input", SPIKING, (), self.edge)

    def outputs(self, tracer: Tracer, results: Sequence[Tensor]) -> tuple[str, ...]:
        return tuple(_output(tracer.tape, y) for y in results)

    def finish(self, graph: op.Graph) -> FloatNetwork:
        """Give the graph its stages and its input's format."""
        neurons = [node.name for node in graph.nodes if isinstance(node, op.Neuron)]
        early = set(graph.between((), neurons))
        nodes = (node if node in early else replace(node, stage=HOST) for node in graph.nodes)
        graph = self._formatted(replace(graph, nodes=tuple(nodes)))
        rate = float(f"{np.count_nonzero(self.windows) / self.windows.size:.1g}")
        origin = type(self.module).__name__, digest(graph.nodes), self.overrides
        return FloatNetwork(graph, *describe_imported(graph, *origin, sample_rate=rate))

    def _formatted(self, graph: op.Graph) -> op.Graph:
        x, largest = self.windows, float(np.abs(self.windows).max())
        whole = x.min() >= 0 and largest <= SPIKE_SUM_MAX and (x == np.rint(x)).all()
        in_range = largest <= REAL_MAX / ONE
        if "max_count" in self.overrides:
            stated = {"max_count": self.overrides["max_count"]}
            if peak := read_input({"--set": stated})[1].max_count:
                if not whole or largest > peak:
                    raise UserError(
                        f"max_count is {peak}, and the example has other values than 0 to {peak}."
                    )
                return _counting(graph, peak)
        elif whole:
            # Room for twice the example's largest count. Each further bit costs weight precision.
            roomy = max((2 << int(largest).bit_length()) - 1, _LEAST_MAX_COUNT)
            counting = _counting(graph, 1 if largest == 1 else min(roomy, SPIKE_SUM_MAX))
            try:
                poor = self.poor_layers(counting)
            except GraphError:
                pass  # Such as a ReLU before the first neurons, which spikes cannot pass.
            else:
                if not (poor and in_range and self._better_on_host(graph, poor)):
                    return counting
        if not in_range or np.linalg.norm(np.rint(x * ONE) / ONE - x) > _COARSE * np.linalg.norm(x):
            raise UserError(
                f"Fixed-point input lies within ±128, in steps of 1/256, and the example reaches "
                f"{largest:g}. Rescale the input, and the first layer's weights to match."
            )
        return graph

    def _better_on_host(self, graph: op.Graph, poor: list[PoorLayer]) -> bool:
        """Whether fixed-point input saves a layer that the chip's 16-bit sum leaves few levels."""
        try:
            left = {layer.name for layer in self.poor_layers(graph)}
        except GraphError:
            return False
        if better := left < {layer.name for layer in poor}:
            saved = ", ".join(layer.name for layer in poor if layer.name not in left)
            log.warning(
                f"Layer {saved} runs on the host, since the chip's 16-bit sum would cost it too "
                "much precision. Set max_count=N to put it on the chip."
            )
        return better


def _counting(graph: op.Graph, peak: int) -> op.Graph:
    start = graph.input
    counts = replace(start, edge=start.edge.counting(peak))
    return replace(graph, nodes=tuple(counts if node is start else node for node in graph.nodes))


def _output(tape: Recording, y: Tensor) -> str:
    if not tape.follows_input(y):
        raise Unsupported("returns a tensor that no supported op computes from the input")
    x = tape.read(y)
    tape.check_whole(x.name)
    name, steps = x.name, x.edge.steps
    if x.frames.ndim == 1 and "T" in x.edge.axes and (x.steps == steps - 1).all():
        name, steps = tape.add(op.LastStep, [name]), 1
    elif not torch.equal(x.frames.flatten(), torch.arange(steps * BATCH)):
        steps = 0
    edge = tape.edges[name]
    if y.shape != edge.to_source(np.empty((BATCH, *edge.shape), bool)).shape or not steps:
        raise Unsupported(
            f"returns {name} as {list(y.shape)}, for N={BATCH}. It may be returned as "
            f"[{', '.join(edge.source_axes)}], flattened, summed over time, or at its last step"
        )
    return name
