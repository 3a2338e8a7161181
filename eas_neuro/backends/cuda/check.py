"""Comparing what the GPU computes with the CPU, before any result is trusted."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from eas_neuro.arithmetic import to_fixed
from eas_neuro.backends import Values, cpu
from eas_neuro.backends.cuda.memory import GpuView
from eas_neuro.backends.cuda.program import GpuProgram
from eas_neuro.errors import BackendError
from eas_neuro.events.letterbox import Letterbox
from eas_neuro.graph import Dequantize, Graph, Node
from eas_neuro.graph.interpreter import Interpreter

# For one float op on equal inputs. Only the order of sums and the last bits of exp may differ.
_TOLERANCE = 1e-3


def check_program(program: GpuProgram) -> None:
    """Run one window through the kernels that will be used, and compare each value they store."""
    graph, bins = program.graph, noise(program.graph.input.shape)
    program([torch.from_numpy(bins)], None)
    found = _download(program, program.values)
    expected = cpu.Program(graph, (), found)({graph.input.name: bins})
    for name in (name for name in graph.edges if name in found):
        _require(name, found[name] == expected[name])
    if program.head:
        _check_head(program.head, found, _download(program, program.head_values))


def check_letterbox(program: GpuProgram, shape: tuple[int, ...], letterbox: Letterbox) -> None:
    """Compare the GPU's resizing of bins of this shape with the CPU's."""
    node, bins = program.graph.input, noise(shape)
    program.load([torch.from_numpy(bins)], letterbox)
    found = _download(program, {node.name: program.values[node.name]})[node.name]
    real = letterbox(bins).transpose(0, 2, 3, 1)
    expected = np.rint(real).clip(0, node.edge.peak) if node.edge.spikes else to_fixed(real)
    _require(f"the resized {node.name}", found == expected)


def noise(shape: tuple[int, ...]) -> NDArray:
    """Make test counts that thin out along each row, since a user's first window may be empty."""
    rates = np.geomspace(2, 0.02, shape[-1])
    return np.random.default_rng(0).poisson(rates, shape).astype(np.float32)


def _check_head(head: Graph, integers: Values, found: Values) -> None:
    """Check each op on the GPU's own inputs, since 8-bit layers magnify a last bit's difference."""
    given = {f"{name}/given": value for name, value in found.items()}
    nodes: list[Node] = [Dequantize(f"{x}/given", "", (), head.edges[x].real()) for x in found]
    nodes += (
        replace(node, sources=tuple(f"{source}/given" for source in node.sources))
        for node in head.nodes
        if node.name in found
    )
    names = tuple(name for name in head.edges if name in found)
    reference = Interpreter(Graph(tuple(nodes), names, head.steps))
    for name, expected in reference(integers | given).items():
        typical = np.abs(np.where(np.isfinite(expected), expected, 0)).mean(dtype=np.float64)
        _require(name, np.isclose(found[name], expected, _TOLERANCE, _TOLERANCE * typical))


def _download(program: GpuProgram, views: dict[str, GpuView]) -> Values:
    return {name: program.read(view, 1)[0].cpu().numpy() for name, view in views.items()}


def _require(name: str, agrees: NDArray) -> None:
    if not agrees.all():
        raise BackendError(
            f"The GPU failed its check against cpu: {np.count_nonzero(~agrees):,} of "
            f"{agrees.size:,} values of {name} differ. Use --backend cpu, and please report this "
            "with the GPU's name and the versions of PyTorch and Triton."
        )
