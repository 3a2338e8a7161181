"""Makes the copy of a user's module that an import runs, so that the module stays as it is."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from eas_neuro.errors import GraphError, UserError
from eas_neuro.frontends.pytorch.adapters import find_neurons
from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter, library_of
from eas_neuro.frontends.pytorch.adapters.stated import Statements
from eas_neuro.frontends.pytorch.tape import BATCH


@contextmanager
def for_inference() -> Iterator[None]:
    """Inside this, nothing records gradients, and the caller's random numbers are kept."""
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        yield


def copy_at_rest(
    module: nn.Module, stated: Statements | None = None
) -> tuple[nn.Module, dict[str, NeuronAdapter]]:
    """Copy a module with its hooks, for inference on the CPU, with no state from an earlier call.

    Returns:
        The copy, and an adapter for each of its neuron modules, by name.

    Raises:
        UserError: The module is TorchScript, or cannot be copied.
    """
    for name, part in module.named_modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise GraphError(f"{name or 'The module'} is TorchScript. Give the Python module.")
    # sinabs copies a layer by building it anew, which would lose its hooks and its changes.
    rebuilt = [
        x for x in module.modules() if library_of(getattr(x, "__deepcopy__", copy.copy)) == "sinabs"
    ]
    copies: dict[int, Any] = {id(part): object.__new__(type(part)) for part in rebuilt}
    try:
        with _Detaching():
            for part in rebuilt:
                vars(copies[id(part)]).update(copy.deepcopy(vars(part), copies))
            module = copy.deepcopy(module, copies)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise UserError(
            f"Export works on a copy of the module, and copying fails: {error}"
        ) from error
    neurons = find_neurons(module, stated)
    for adapter in neurons.values():
        adapter.rest()
    set_batch_size(module, BATCH)
    return module.to("cpu", torch.float32).eval(), neurons


def set_batch_size(module: nn.Module, size: int) -> None:
    """Tell sinabs' layers that take merged samples and steps how many samples there are."""
    for part in module.modules():
        is_sinabs = any(library_of(kind) == "sinabs" for kind in type(part).__mro__)
        if is_sinabs and "batch_size" in vars(part):
            vars(part)["batch_size"] = size


class _Detaching(TorchFunctionMode):
    """A module that was just trained holds tensors with a history, which deepcopy refuses."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is Tensor.__deepcopy__:
            return args[0].detach().to("cpu", copy=True)
        return func(*args, **kwargs or {})
