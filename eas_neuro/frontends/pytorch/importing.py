"""From a live module and an example of its input to a float graph that is known to match it."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from eas_neuro import graph as op
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.compiler.fidelity import check_on_example
from eas_neuro.errors import GraphError, UserError
from eas_neuro.frontends.pytorch.checking import check
from eas_neuro.frontends.pytorch.interface import Interface
from eas_neuro.frontends.pytorch.neurons import is_neuron, neuron
from eas_neuro.frontends.pytorch.recording import BATCH, Refused, Unsupported
from eas_neuro.frontends.pytorch.tracing import Tracer, tensors_in
from eas_neuro.frontends.pytorch.yolox import EasSnn, is_eas_snn
from eas_neuro.graph.graph import ancestors
from eas_neuro.limits import MAX_STEPS

log = logging.getLogger(__name__)


def import_module(
    module: nn.Module, example: ArrayLike | None, overrides: Mapping[str, Any] | None = None
) -> FloatNetwork:
    """The module is left as it is. Only an EAS-SNN can do without an example."""
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        module = _at_rest(module)
        kind = EasSnn if is_eas_snn(module) else Interface
        interface = kind(module, None if example is None else _as_array(example), overrides or {})
        batch = np.resize(interface.busiest, (BATCH, *interface.windows.shape[1:]))
        steps, silent = _survey(_at_rest(module), interface, batch)
        tracer = Tracer(module, steps, interface.label, silent)
        try:
            graph = _record(tracer, interface, batch)
        except (Refused, Unsupported) as error:
            raise GraphError(str(tracer.refusal(error, ""))) from None
    layers = {node.name for node in graph.spiking_layers}
    if quiet := [name for name in silent if interface.label(name)[0] in layers]:
        log.warning(f"These layers never fire on the example: {', '.join(quiet)}.")
    network = interface.finish(graph)
    check_on_example(interface.poor_layers(network.graph))
    return network


def _record(tracer: Tracer, interface: Interface, batch: NDArray) -> op.Graph:
    tape, x = tracer.tape, interface.as_input(batch)
    start = interface.begin(tracer)
    frames = torch.arange(start.edge.steps * BATCH).view(-1, BATCH).T
    addresses = tape.place(tape.insert(start), frames).view(batch.shape)
    tape.addresses(x).copy_(interface.as_input(addresses.numpy()))
    with tracer:
        result = tracer.module(x)
    results = list(tensors_in(result))
    if not results:
        raise Unsupported(f"returns {type(result).__name__}, and must return tensors")
    outputs = interface.outputs(tracer, results)
    graph = op.Graph(tuple(ancestors(tape.nodes.values(), outputs)), outputs, tape.steps)
    tracer.check_finished(graph)

    def stacked(steps: Mapping[str, list[Tensor]]) -> dict[str, NDArray]:
        shapes = {name: np.take(x.shape, [3, 1, 2]) for name, x in graph.edges.items()}
        found = {name: torch.stack(steps[name]).float() for name in shapes.keys() & steps.keys()}
        return {name: x.numpy().reshape(-1, *shapes[name]) for name, x in found.items()}

    if not any(node.fires for node in graph.nodes):
        raise Unsupported("has no spiking neurons on the way to its output")
    passed_on, spikes = stacked(tracer.passed_on), stacked(tracer.spikes)
    # Where only the sampler has neurons, its slices show whether they fired.
    if not any(x.any() for x in (spikes or passed_on).values()):
        raise UserError(
            "No neuron fires on the example, so it cannot show that the converted network matches "
            "the module. Give an example of real input."
        )
    expected = [
        y.numpy().take([0], graph.edges[name].source_axes.index("N"))
        for name, y in zip(outputs, results, strict=True)
    ]
    check(graph, {start.name: batch[0], **passed_on}, stacked(tracer.currents), spikes, expected)
    return graph


def _survey(module: nn.Module, interface: Interface, batch: NDArray) -> tuple[int, list[str]]:
    """Run the module plainly, for its number of steps and the layers that give no spike."""
    steps, active = Counter[str](), set[str]()

    def watch(name: str, part: nn.Module) -> None:
        def count(_: nn.Module, arguments: tuple, keywords: dict, result: Any) -> None:
            current = next(tensors_in((arguments, keywords)))
            steps[name] += len(current) if part.step_mode == "m" else 1
            if any(y.any() for y in tensors_in(result)):
                active.add(name)

        part.register_forward_hook(count, with_kwargs=True)

    for name, part in module.named_modules():
        if is_neuron(part):
            watch(name, part)
    x = interface.as_input(batch)
    try:
        module(x)
    except Exception as error:
        raise UserError(
            f"{type(module).__name__} fails on {list(x.shape)}, which is the example as a batch of "
            f"{BATCH}, on the CPU. {interface.takes}\n{type(error).__name__}: {error}"
        ) from error
    length = interface.steps(min(steps.values(), default=1))
    if length > MAX_STEPS:
        raise UserError(f"A network runs from 1 to {MAX_STEPS} steps, not {length}.")
    return length, [name for name in steps if name not in active]


def _as_array(example: Any) -> NDArray:
    x = np.empty(0)
    with suppress(TypeError, ValueError):
        x = np.asarray(example.detach().cpu().float() if isinstance(example, Tensor) else example)
    if not (x.size and x.dtype.kind in "buif" and np.isfinite(x).all()):
        raise UserError("The example must be one tensor or array of finite numbers.")
    return x.astype(np.float32)


class _Detaching(TorchFunctionMode):
    """A module that was just trained holds tensors with a history, which deepcopy refuses."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is Tensor.__deepcopy__:
            return args[0].detach().to("cpu", copy=True)
        return func(*args, **kwargs or {})


def _at_rest(module: nn.Module) -> nn.Module:
    """A copy for inference on the CPU, with no state left from an earlier call."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
    for name, part in module.named_modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise GraphError(f"{name or 'The module'} is TorchScript. Give the Python module.")
    try:
        with _Detaching():
            module = copy.deepcopy(module)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise UserError(
            f"Export works on a copy of the module, and copying fails: {error}"
        ) from error
    for part in module.modules():
        if isinstance(part, neuron.base.MemoryModule):
            part.reset()
        if isinstance(part, neuron.BaseNode):
            part.backend = "torch"
    return module.to("cpu", torch.float32).eval()
