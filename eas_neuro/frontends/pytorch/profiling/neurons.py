"""Finding the neurons: the modules that turn real values into spikes or small whole numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from eas_neuro.frontends.pytorch.profiling.libraries import is_library_neuron, is_stateless
from eas_neuro.frontends.pytorch.profiling.values import ValueRange, ValueStream, exact_sum


class ModuleOutputs(ValueStream):
    """Follows one output of a module. Its total is the spikes, and `updates` counts its elements.

    A whole number counts as so many spikes. Where spikes are scaled, each non-zero value is one.
    """

    def __init__(self) -> None:
        super().__init__(ValueRange())
        self.updates = 0
        self.run_updates = self.run_active = self.run_spikes = 0.0

    def end_batch(self) -> tuple[float, float]:
        """The batch's updates and spikes."""
        updates, spikes, self.updates = self.updates, self.take(), 0
        self.run_updates += updates
        self.run_spikes += spikes
        return updates, spikes

    def _measure(self, magnitudes: Tensor) -> None:
        binary = self.values.update(magnitudes)
        if self.values.real:
            return
        total = float(exact_sum(magnitudes, (0,))) if self.values.spikes else None
        active = (
            total if binary and total is not None else float(exact_sum(magnitudes.sign_(), (0,)))
        )
        self.run_active += active
        self._total += active if total is None else total


class InputForm(NamedTuple):
    """What it takes to call a module again on other values: its input's form, and what followed."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    others: tuple


class ModuleCall:
    """A module, as called by one parent. Together they form the tree of calls.

    Args:
        name: The module's name.
        module: The module.
        streams: The run's list of output streams, to which this adds its own.

    Attributes:
        candidate: Whether it may still prove to be a layer of neurons.
        has_layers: Whether convolutions or matrix products ran inside it.
        calls: How often it was called in this batch.
        like: The form of its first call.
    """

    def __init__(self, name: str, module: nn.Module, streams: list[ModuleOutputs]) -> None:
        self.name, self.module, self._streams = name, module, streams
        self.children: dict[str, ModuleCall] = {}
        self.library = is_library_neuron(module)
        self.candidate = not is_stateless(module)
        self.has_layers = self.holds_neurons = False
        self.calls = 0
        self.like: InputForm | None = None
        self.inputs = ValueStream(ValueRange())
        self._input_size = 0
        self._outputs: list[ModuleOutputs] = []

    def enter(self, arguments: Any) -> None:
        """Look at a candidate's input, before the module can change it."""
        self.calls += 1
        if self.like is None and arguments and isinstance(x := arguments[0], Tensor):
            self.like = (
                None if x.is_nested else InputForm(x.shape, x.dtype, x.device, arguments[1:])
            )
        if not self.library and (tensors := _tensors(arguments)):
            self._input_size = tensors[0].numel()
            self.inputs.add(tensors[0])

    def leave(self, result: Any, last_product: Tensor | None) -> None:
        """Look at a candidate's outputs. `last_product` is the latest layer's result."""
        tensors = _tensors(result)
        if self.library:
            tensors = tensors[:1]
        elif not self.has_layers:
            # An encoder repeats its input over time. A pool or a reduction is no neuron.
            tensors = [y for y in tensors if y.numel() % (self._input_size or 1) == 0]
        elif self.holds_neurons or any(_same_memory(y, last_product) for y in tensors):
            tensors = []
        while len(self._outputs) < len(tensors):
            self._outputs.append(ModuleOutputs())
            self._streams.append(self._outputs[-1])
        for y, stream in zip(tensors, self._outputs, strict=False):
            stream.updates += y.numel()
            stream.add(y)
        self.candidate = self.library or bool(tensors and self.output)

    @property
    def output(self) -> ModuleOutputs | None:
        """The output that holds spikes, if one does. A library's neuron may only integrate."""
        found = None
        for stream in self._outputs:
            values = stream.values
            if (self.library or not values.real) and not (found and found.values.peak):
                found = stream
        return found

    @property
    def makes_spikes(self) -> bool:
        """Whether its output is spikes, and not a library integrator's potential."""
        return bool(self.output and not self.output.values.real)

    @property
    def fired(self) -> bool:
        """Whether it has shown that it makes spikes from something else."""
        output = self.output
        return bool(self.candidate and output and output.values.peak and self._coarsens(output))

    def _coarsens(self, output: ModuleOutputs) -> bool:
        return self.has_layers or self.inputs.values.levels > output.values.levels

    def walk(self) -> Iterator["ModuleCall"]:
        """This call and all those inside it."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    def neurons(self, firing_classes: set[type] | None = None) -> list["ModuleCall"]:
        """The layers of neurons among this call and those inside it, none counted twice.

        A module that stayed silent is taken for neurons if it read real values, or if another of
        its class fired.
        """
        if firing_classes is None:
            firing_classes = {type(call.module) for call in self.walk() if call.fired}
        if self.library and self.output:
            return [self]
        inner = [x for child in self.children.values() for x in child.neurons(firing_classes)]
        if not (self.candidate and (output := self.output)):
            return inner
        silent = not self.has_layers and self._coarsens(output)
        if not (silent or type(self.module) in firing_classes):
            return inner
        # A neuron often keeps its threshold function as a module of its own.
        return [self] if not inner or self._only_wraps(inner, output) else inner

    def _only_wraps(self, inner: list["ModuleCall"], output: ModuleOutputs) -> bool:
        part, *others = inner
        if others or part.library or self.has_layers or not part.output:
            return False
        return output.run_spikes <= part.output.run_spikes


def _tensors(values: Any) -> list[Tensor]:
    """The tensors among a call's arguments or results that could hold currents or spikes."""
    if not isinstance(values, tuple | list):
        values = (values,)
    # int64 holds indices, such as an argmax.
    tensors = (x for x in values if isinstance(x, Tensor) and x.dtype != torch.int64)
    return [x for x in tensors if not (x.is_nested or x.is_quantized)]


def _same_memory(x: Tensor, y: Tensor | None) -> bool:
    return y is not None and x.layout == y.layout == torch.strided and x.data_ptr() == y.data_ptr()
