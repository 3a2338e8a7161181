"""What the tracer needs to know of a neuron module, whichever library it comes from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.obstacles import Unsupported

SEVERAL_SPIKES = "fires several spikes in a step, and the chip's neurons fire at most one"
RECURRENT = "is recurrent, and recurrence is not supported"


class NeuronResults(NamedTuple):
    """The tensors that one call of a neuron module returned or stored.

    Attributes:
        spikes: Its spikes, if it gives any.
        potentials: Its membrane potentials at its latest steps, each as [steps, N, ...].
    """

    spikes: Tensor | None
    potentials: tuple[Tensor, ...] = ()


class NeuronAdapter:
    """Describes one neuron module to the tracer. Each library has a subclass.

    Attributes:
        one_step: Whether a call advances by one time step, or None if it may do either.
        restarts: Whether each call of a whole window starts from rest, so that the module may
            serve several places.
        after_reset: Whether the potentials that it shows are those after a spike's reset.
        batch_first: Whether its library puts the batch before time.
        is_custom: Whether its code is not the library's own, so that its equations are probed.
        takes: How its input is arranged, for messages.
    """

    one_step: bool | None = True
    restarts = False
    after_reset = True
    batch_first = False
    takes = "one step of [N, ...] in each call"

    def __init__(self, module: nn.Module) -> None:
        self.module: Any = module
        own = library_of(type(module)) == type(self).__module__.rpartition(".")[2]
        self.is_custom = not own or "forward" in vars(module)

    def rest(self) -> None:
        """Clear the state that an earlier call left, and get it ready for a pass on the CPU."""

    def equations(self) -> op.Neuron:
        """Give the op that computes the same, with no name or source yet.

        Raises:
            Unsupported: No op does.
        """
        raise NotImplementedError

    def current(self, x: Tensor) -> Tensor:
        """Compute the neurons' input from the module's. The tracer follows this."""
        return x

    def by_step(self, x: Tensor) -> Tensor:
        """View its input, or its spikes, as [steps, N, ...]."""
        return x[None] if self.one_step else x

    def merged_steps(self, rows: int) -> int | None:
        """Give the T of an input of so many rows, if it takes [N * T, ...]. Ask before `rest`."""
        return None

    def results(self, returned: Any) -> NeuronResults:
        """Sort what a call has just returned and stored."""
        raise NotImplementedError

    def unreset_threshold(self) -> float | None:
        """Give the threshold above which an integrator reports spikes, if it does."""
        return None


def integrator(decay: float, gain: float = 1.0, current_decay: float = 0.0) -> op.Integrator:
    """Build the op of neurons that never fire, with no name or source yet."""
    return op.Integrator("", "", (), decay, gain, current_decay=current_decay)


def firing(base: op.Integrator, threshold: float, reset: Any, strict: bool) -> op.LIF:
    """Give an integrator a threshold and a reset."""
    rule = base.decay, base.gain, threshold, reset, strict
    return op.LIF("", "", (), *rule, current_decay=base.current_decay)


def one_number(value: Any, setting: str) -> float:
    """Read a setting that all of a layer's neurons must share."""
    values = torch.as_tensor(value, dtype=torch.float64).unique()
    if len(values) > 1:
        raise Unsupported(f"has several values of {setting}, and a layer may have one")
    return float(values)


def library_of(defined: Any) -> str:
    """Name the top-level package that defines a class or a function."""
    return defined.__module__.partition(".")[0]


def library_class(module: nn.Module, library: str) -> type:
    """Find the library's class that the module is, or that it is most directly built on."""
    return next(kind for kind in type(module).__mro__ if library_of(kind) == library)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield a tensor itself, or the tensors in nested tuples, lists and dicts, in order."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
