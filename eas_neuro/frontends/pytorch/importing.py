"""From a live module and an example of its input to a float graph that is known to match it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.bundle import Bundle
from eas_neuro.compiler.fidelity import MeasuredNetwork
from eas_neuro.compiler.recipe import QuantizationRecipe
from eas_neuro.errors import GraphError, UserError
from eas_neuro.events import Recording, Split
from eas_neuro.frontends.pytorch.adapters import find_neurons
from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter
from eas_neuro.frontends.pytorch.adapters.stated import Statements
from eas_neuro.frontends.pytorch.calling import callings
from eas_neuro.frontends.pytorch.checking import as_steps, check
from eas_neuro.frontends.pytorch.compiler_obstacles import compiler_obstacles
from eas_neuro.frontends.pytorch.copying import copy_at_rest, for_inference, set_batch_size
from eas_neuro.frontends.pytorch.interface import Interface, ModuleInterface
from eas_neuro.frontends.pytorch.obstacles import Obstacle, Unsupported, describe, refusal
from eas_neuro.frontends.pytorch.outputs import windows_in
from eas_neuro.frontends.pytorch.probing import Probe
from eas_neuro.frontends.pytorch.profiling.isolation import unwrapped
from eas_neuro.frontends.pytorch.survey import Survey
from eas_neuro.frontends.pytorch.tape import BATCH
from eas_neuro.frontends.pytorch.tracing import Tracer
from eas_neuro.frontends.pytorch.yolox import EasSnnInterface, is_eas_snn
from eas_neuro.limits import MAX_STEPS

log = logging.getLogger(__name__)

# PyTorch rounds differently at another batch size, which can flip a few spikes.
_BATCH_TOLERANCE = 0.1

# Gives a new copy of the module at rest, with the adapters of its neurons.
_Copier = Callable[[], tuple[nn.Module, dict[str, NeuronAdapter]]]


@dataclass(frozen=True, eq=False)
class ModuleNetwork(MeasuredNetwork):
    """A module's float network, whose refusal lists every obstacle.

    Attributes:
        formats: The types that its input might have had.
        profiling: How to profile the module instead.
    """

    formats: Sequence[op.TensorType] = ()
    profiling: str = ""

    def compile(
        self, recipe: QuantizationRecipe | None = None, calibration: Recording | Split | None = None
    ) -> Bundle:
        try:
            return super().compile(recipe, calibration)
        except GraphError as error:
            graph = self.graph
            found = compiler_obstacles(graph.nodes, graph.edges, graph.steps, self.formats)
            reason = describe(self.provenance.name, found) if found else str(error)
            raise refusal(reason, self.profiling) from None


class _Obstructed(GraphError):
    """A pass met obstacles. The compiler's are slow to find, so `more` finds them on demand."""

    def __init__(self, found: list[Obstacle], more: Callable[[], list[Obstacle]] = list) -> None:
        self.found, self.more = found, more


def import_module(
    module: nn.Module,
    example: ArrayLike | None,
    overrides: Mapping[str, Any] | None = None,
    *,
    neurons: Statements | None = None,
    axes: str | None = None,
    outputs: Sequence[int] | None = None,
) -> ModuleNetwork:
    """Record one pass of a copy of the module, and check the graph against what it computed.

    Args:
        module: The module, which is left as it is.
        example: An input that it takes. Only an EAS-SNN can do without one.
        overrides: The user's settings.
        neurons: The equations of hand-written neurons.
        axes: The order of the example's axes, where the module does not show it.
        outputs: Which of the tensors that it returns to keep. By default, all.

    Raises:
        GraphError: The module cannot be converted. The message lists every obstacle.
        UserError: An argument is wrong, or the module fails on the example.
    """
    with for_inference():
        module = unwrapped(module)
        copier, x = (
            partial(copy_at_rest, module, neurons),
            None if example is None else _as_array(example),
        )
        interfaces: list[Interface]
        if is_eas_snn(module):
            if outputs is not None or axes not in (None, "NTCHW"):
                raise UserError(
                    "An EAS-SNN takes bins and gives rows, so axes and outputs do not apply."
                )
            interfaces = [EasSnnInterface(module, x, overrides or {})]
        else:
            assert x is not None
            readings = callings(x.shape, find_neurons(module, neurons), axes)
            interfaces = [
                ModuleInterface(module, x, overrides or {}, y, outputs, axes is not None)
                for y in readings
            ]
        interface, survey, graph = _convert(interfaces, copier)
    layers = {node.name for node in graph.spiking_layers}
    if quiet := [name for name in survey.silent if interface.label(name)[0] in layers]:
        log.warning(f"These layers never fire on the example: {', '.join(quiet)}.")
    network = interface.finish(graph)
    described = {field.name: getattr(network, field.name) for field in fields(network)}
    return ModuleNetwork(
        **described,
        example=interface.busiest,
        formats=interface.formats(graph.input.edge),
        profiling=interface.profiling,
    )


def _convert(
    interfaces: Sequence[Interface], copier: _Copier
) -> tuple[Interface, Survey, op.Graph]:
    """Take the first reading of the example that converts, or refuse the one that came nearest."""
    failures: list[tuple[int, Interface, GraphError]] = []
    for interface, survey in _surveyed(interfaces, copier):
        try:
            return interface, survey, _record(interface, survey, copier)
        except GraphError as error:
            count = len(set(error.found)) if isinstance(error, _Obstructed) else 1
            failures.append((count, interface, error.with_traceback(None)))
    _, interface, nearest = min(failures, key=lambda failure: failure[0])
    if isinstance(nearest, _Obstructed):
        raise refusal(describe(interface.name, nearest.found + nearest.more()), interface.profiling)
    raise refusal(str(nearest), interface.profiling)


def _surveyed(
    interfaces: Sequence[Interface], copier: _Copier
) -> Iterator[tuple[Interface, Survey]]:
    """Yield the readings of the example in which every neuron runs all the steps.

    If there is none, the first that runs at all is yielded, so that the tracer can say why.
    """
    ran, failures, fitted = [], [], False
    for interface in interfaces:
        module, neurons = copier()
        survey, x = Survey(module, neurons), interface.as_input(interface.batch)
        try:
            interface.run(module, x)
        except UserError:
            raise
        except Exception as error:
            failures.append((list(x.shape), error))
            continue
        ran.append((interface, survey))
        if interface.fits(survey.steps.values()):
            fitted = True
            yield interface, survey
    if not ran:
        (shape, failure), first = failures[0], interfaces[0]
        raise UserError(
            f"{first.name} fails on {shape}, which is the example as a batch of {BATCH}, on the "
            f"CPU. {first.takes}\n{type(failure).__name__}: {failure}"
        ) from failure
    if not fitted:
        yield ran[0]


def _record(interface: Interface, survey: Survey, copier: _Copier) -> op.Graph:
    module, neurons = copier()
    steps = interface.steps(min(survey.steps.values(), default=1), neurons.values())
    if steps > MAX_STEPS:
        raise GraphError(f"A network runs from 1 to {MAX_STEPS} steps, not {steps}.")
    tracer = Tracer(
        module, neurons | survey.unstated(module), steps, interface.label, survey.silent
    )
    tape, obstacles, x = tracer.tape, tracer.obstacles, interface.as_input(interface.batch)
    try:
        start = interface.begin(tracer)
        frames = torch.arange(start.edge.steps * BATCH).view(-1, BATCH).T
        addresses = tape.place(tape.insert(start), frames).view(interface.batch.shape)
        tape.addresses(x).copy_(interface.as_input(addresses.numpy()))
        with tracer:
            results = interface.run(module, x)
        outputs = interface.outputs(tracer, results)
    except Unsupported as error:
        obstacles.always(error, "")
        raise _Obstructed(obstacles.before(())) from None
    nodes = obstacles.needed([start.name, *outputs])
    tracer.neurons.check_finished({node.name for node in nodes})
    _probe(interface, tracer, nodes, neurons, copier)
    if found := obstacles.before(outputs):
        known = nodes, tape.edges, steps, interface.formats(start.edge), obstacles.neurons
        raise _Obstructed(found, partial(compiler_obstacles, *known))
    if not any(node.fires for node in nodes):
        raise GraphError(f"{interface.name} has no spiking neurons on the way to its output.")
    graph = op.Graph(tuple(nodes), outputs, steps)
    _check(graph, interface, tracer, results)
    _check_constants(interface, tracer, results, copier)
    _check_batch_size(interface, copier)
    return graph


def _probe(
    interface: Interface,
    tracer: Tracer,
    nodes: Sequence[op.Node],
    neurons: Mapping[str, NeuronAdapter],
    copier: _Copier,
) -> None:
    """Test the neurons whose code is not a library's, and note those that compute otherwise."""
    layers = {tracer.neurons.modules[x.name]: x for x in nodes if isinstance(x, op.LIF)}
    ran = {
        name
        for name, x in layers.items()
        if len(tracer.neurons.spikes[x.name]) == tracer.tape.steps
    }
    if not (custom := [name for name in layers if name in ran and neurons[name].is_custom]):
        return
    module, fresh = copier()
    probes = {name: Probe(fresh[name], layers[name], tracer.tape.steps) for name in custom}
    interface.run(module, interface.as_input(interface.batch))
    for name, probe in probes.items():
        if fault := probe.fault():
            tracer.obstacles.always(fault, name)


def _check(
    graph: op.Graph, interface: Interface, tracer: Tracer, results: Sequence[Tensor]
) -> None:
    seen = tracer.neurons
    currents, spikes, passed_on = (
        {
            name: as_steps(torch.stack(steps), graph.edges[name])
            for name, steps in x.items()
            if steps and name in graph.edges
        }
        for x in (seen.currents, seen.spikes, seen.passed_on)
    )
    # Where only the sampler has neurons, its slices show whether they fired.
    if not any(x.any() for x in (spikes or passed_on).values()):
        raise UserError(
            "No neuron fires on the example, so it cannot show that the converted network matches "
            "the module. Give an example of real input."
        )
    windows = (windows_in(graph.edges[name]).flatten() for name in graph.outputs)
    expected = [y.flatten()[x == 0].numpy() for y, x in zip(results, windows, strict=True)]
    check(graph, {graph.input.name: interface.batch[0], **passed_on}, currents, spikes, expected)


def _check_constants(
    interface: Interface, tracer: Tracer, results: Sequence[Tensor], copier: _Copier
) -> None:
    """Refuse an output that looked constant only because the pass could not see it computed."""
    if constants := [n for n, y in enumerate(results) if not tracer.tape.follows_input(y)]:
        others = interface.run(copier()[0], interface.as_input(interface.batch * 0))
        if not all(torch.equal(results[n], others[n]) for n in constants):
            raise GraphError(
                f"{interface.name} returns a tensor that no supported op computes from the input."
            )


def _check_batch_size(interface: Interface, copier: _Copier) -> None:
    """Refuse a module that computes with its batch size, which the pass takes for a constant."""
    once = interface.run(copier()[0], interface.as_input(interface.batch))
    module, _ = copier()
    set_batch_size(module, 2 * BATCH)
    try:
        twice = interface.run(module, interface.as_input(np.concatenate([interface.batch] * 2)))
    except RuntimeError:  # It takes one size of batch, so its results cannot differ by size.
        return
    for outputs in zip(once, twice, strict=True):
        size, again = (y.double().abs().mean() for y in outputs)
        if not torch.isclose(size, again, rtol=_BATCH_TOLERANCE):
            raise GraphError(
                f"{interface.name} gives other results for the same windows in a larger batch. "
                "A window's result may not depend on the size of its batch."
            )


def _as_array(example: Any) -> NDArray:
    x = np.empty(0)
    with suppress(TypeError, ValueError):
        x = np.asarray(example.detach().cpu().float() if isinstance(example, Tensor) else example)
    if not (x.size and x.dtype.kind in "buif" and np.isfinite(x).all()):
        raise UserError("The example must be one tensor or array of finite numbers.")
    return x.astype(np.float32)
