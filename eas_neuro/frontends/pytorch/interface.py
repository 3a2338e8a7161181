"""How a module's input and outputs become those of its graph."""

import logging
from collections.abc import Collection, Mapping, Sequence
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
from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter
from eas_neuro.frontends.pytorch.calling import TAKES, Calling
from eas_neuro.frontends.pytorch.obstacles import Unsupported, Untraceable
from eas_neuro.frontends.pytorch.outputs import constant_value, output_value
from eas_neuro.frontends.pytorch.tape import digest
from eas_neuro.frontends.pytorch.tracing import Tracer
from eas_neuro.graph.tensor_type import SPIKE_SUM_MAX
from eas_neuro.settings import canonical

log = logging.getLogger(__name__)

_LEAST_MAX_COUNT = 15
_TRIED_WINDOWS = 4
# The relative error past which Q8.8 no longer holds the example.
_COARSE = 0.05


class Interface:
    """What differs between kinds of module: how one is called, and what its graph ends in.

    Attributes:
        name: The module's class, for messages.
        windows: The example, as [N, steps, C, H, W].
        takes: What the module must take, for messages.
        profiling: How to profile it instead, for messages.
    """

    name: str
    windows: NDArray
    takes: str
    profiling: str

    @cached_property
    def busiest(self) -> NDArray:
        """The windows that hold most, since they test most."""
        sums = np.abs(self.windows).reshape(len(self.windows), -1).sum(1)
        return self.windows[np.argsort(-sums, kind="stable")[:_TRIED_WINDOWS]]

    @cached_property
    def batch(self) -> NDArray:
        """The windows of the pass. They differ, so that nothing computed passes for a constant."""
        first, *others = self.busiest
        shuffled = np.random.default_rng(0).permutation(first.ravel()).reshape(first.shape)
        return np.stack([first, next((x for x in others if (x != first).any()), shuffled)])

    def label(self, module: str) -> tuple[str, str]:
        """Give the name and the stage of a module's op."""
        return module, SPIKING

    def as_input(self, windows: NDArray) -> Tensor:
        """Arrange windows as the module takes them."""
        raise NotImplementedError

    def run(self, module: nn.Module, x: Tensor) -> list[Tensor]:
        """Call a copy of the module, and give the tensors that are to be its outputs."""
        raise NotImplementedError

    def fits(self, counted: Collection[int]) -> bool:
        """Whether neurons that ran these numbers of steps fit this reading of the example."""
        return True

    def steps(self, counted: int, neurons: Collection[NeuronAdapter]) -> int:
        """Give the network's steps, from the fewest that a layer of neurons ran."""
        raise NotImplementedError

    def begin(self, tracer: Tracer) -> op.Input:
        """Get ready for the traced pass, and give the graph's input."""
        raise NotImplementedError

    def outputs(self, tracer: Tracer, results: Sequence[Tensor]) -> tuple[str, ...]:
        """Name the values that the pass returned."""
        raise NotImplementedError

    def formats(self, edge: op.TensorType) -> list[op.TensorType]:
        """List the number formats that the input may be given."""
        return [edge]

    def finish(self, graph: op.Graph) -> FloatNetwork:
        """Describe the checked graph."""
        raise NotImplementedError


class ModuleInterface(Interface):
    """The interface of any module, for one reading of its example.

    Args:
        module: The module.
        example: Its input.
        overrides: The user's settings.
        calling: How the module takes the example.
        kept: Which of the tensors that it returns are outputs, or None for all.
        stated_axes: Whether the user has named the example's axes.
    """

    takes = TAKES

    def __init__(
        self,
        module: nn.Module,
        example: NDArray,
        overrides: Mapping[str, Any],
        calling: Calling,
        kept: Sequence[int] | None,
        stated_axes: bool,
    ) -> None:
        self.name, self.edge = type(module).__name__, calling.edge
        self.overrides = canonical(overrides, SETTING_NAMES)
        self._calling, self._kept, self._stated_axes = calling, kept, stated_axes
        batch_first = "T" in self.edge.axes and self.edge.layout == "batch first"
        self.profiling = f"call eas_neuro.profile(module, batches{', batch_axis=0' * batch_first})"
        if self.edge.merges_time:
            example = example.reshape(-1, self.edge.steps, *example.shape[1:])
        axes = self.edge.source_axes
        self.windows = example.reshape(*example.shape, *[1] * (0 if "H" in axes else 2))
        self.windows = (
            self.windows[:, None] if "T" not in axes else self.windows.swapaxes(0, axes.index("N"))
        )

    def as_input(self, windows: NDArray) -> Tensor:
        return torch.from_numpy(self.edge.to_source(np.moveaxis(windows, 2, -1)).copy())

    def run(self, module: nn.Module, x: Tensor) -> list[Tensor]:
        results = self._calling(module, x)
        try:
            return results if self._kept is None else [results[index] for index in self._kept]
        except (IndexError, TypeError):
            raise UserError(
                f"outputs must be a list of numbers below {len(results)}, which is how many "
                f"tensors {self.name} returns, not {self._kept!r}."
            ) from None

    def fits(self, counted: Collection[int]) -> bool:
        return "T" not in self.edge.axes or set(counted) <= {self.edge.steps}

    def steps(self, counted: int, neurons: Collection[NeuronAdapter]) -> int:
        timed = "T" in self.edge.axes
        steps = self.edge.steps if timed else counted
        if steps == 1 and neurons and all(x.one_step for x in neurons) and not self._stated_axes:
            if not timed:
                raise UserError(
                    f"{self.name} runs one step in a call, so the example must hold all the steps, "
                    "as [T, N, ...]. For a static input x, give x.expand(T, *x.shape)."
                )
            if len(self.windows) > 1:
                axes = self.edge.source_axes
                raise UserError(
                    f"{self.name} runs one step in a call, and the example's first axis has one "
                    f'entry. Give axes="NT{axes[2:]}" if that is the batch, or axes="{axes}" if '
                    "it is time."
                )
        return steps

    def begin(self, tracer: Tracer) -> op.Input:
        taken = dict(tracer.module.named_modules())
        return op.Input("input" if "input" not in taken else "/input", SPIKING, (), self.edge)

    def outputs(self, tracer: Tracer, results: Sequence[Tensor]) -> tuple[str, ...]:
        tape, names = tracer.tape, dict[int, str]()
        for index, y in enumerate(results):
            try:
                if tape.follows_input(y):
                    names[index] = output_value(tape, y)
            except (Unsupported, Untraceable) as error:
                names[index] = tracer.obstacles.stand_in(y.clone(), [y], error)
        if not names:
            raise Unsupported("returns no tensor that a supported op computes from the input")
        first = names[min(names)]
        return tuple(names.get(n) or constant_value(tape, y, first) for n, y in enumerate(results))

    def formats(self, edge: op.TensorType) -> list[op.TensorType]:
        x = self.windows
        whole = x.min() >= 0 and x.max() <= SPIKE_SUM_MAX and (x == np.rint(x)).all()
        return [self.edge.counting(max(int(x.max()), 1)), self.edge] if whole else [self.edge]

    def finish(self, graph: op.Graph) -> FloatNetwork:
        neurons = [node.name for node in graph.nodes if isinstance(node, op.Neuron)]
        early = set(graph.between((), neurons))
        nodes = (node if node in early else replace(node, stage=HOST) for node in graph.nodes)
        graph = self._formatted(self._with_exact_integrators(replace(graph, nodes=tuple(nodes))))
        rate = float(f"{np.count_nonzero(self.windows) / self.windows.size:.1g}")
        origin = self.name, digest(graph.nodes), self.overrides
        return FloatNetwork(graph, *describe_imported(graph, *origin, sample_rate=rate))

    def _with_exact_integrators(self, graph: op.Graph) -> op.Graph:
        """Move to the host each integrator after the last spike that the chip's integers ruin."""
        early = graph.between((), (node.name for node in graph.spiking_layers))
        late = {x.name for x in graph.nodes if isinstance(x, op.Integrator) and x not in early}
        try:
            poor = poor_layers(graph, self.busiest) if late else []
        except GraphError:
            return graph
        if not (ruined := [x.name for x in poor if x.ruined and x.name in late]):
            return graph
        log.warning(f"Layer {', '.join(ruined)} runs on the host, since 8 bits would ruin it.")
        nodes: list[op.Node] = []
        for node in graph.nodes:
            if node.name in ruined:  # Synapses cannot carry this op, which changes nothing.
                nodes.append(
                    op.Elementwise(
                        f"{node.name}/host", HOST, node.sources, "Mul", np.ones(1, np.float32)
                    )
                )
                node = replace(node, stage=HOST, sources=(nodes[-1].name,))
            nodes.append(node)
        return replace(graph, nodes=tuple(nodes))

    def _formatted(self, graph: op.Graph) -> op.Graph:
        """Give the input the format that the example and the settings call for."""
        x, largest = self.windows, float(np.abs(self.windows).max())
        whole = self.formats(self.edge)[0].spikes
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
                poor = poor_layers(counting, self.busiest)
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
            left = {layer.name for layer in poor_layers(graph, self.busiest)}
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
