"""Running a user's module without changing it.

Each of its parts is given a stand-in `__dict__`, and gets its own back afterwards. Unlike a deep
copy, this works for modules that cannot be pickled, and for closures that refer to their parts.
"""

import inspect
import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from eas_neuro.errors import UserError
from eas_neuro.frontends.pytorch.profiling.libraries import has_library_state, is_stateless

# The methods that clear a neuron's state: in SpikingJelly and most hand-written code, in snnTorch,
# and in sinabs. Norse's neurons keep none.
_RESETS = ("reset", "reset_mem", "reset_states")
_MAPPINGS = dict, OrderedDict, defaultdict


def unwrapped(module: nn.Module) -> nn.Module:
    """The network inside a wrapper for several devices, or for `torch.compile`."""
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:
            module = module.get_submodule("_orig_mod")
        else:
            return module


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Inside this, the module is in evaluation mode and at rest, and nothing done to it lasts.

    The random number generators are put back too.

    Raises:
        UserError: Part of the module is TorchScript, or is lazy and has not run yet.
    """
    parts = dict(module.named_modules())
    for name, part in parts.items():
        if isinstance(part, torch.jit.ScriptModule):
            raise UserError(
                f"{name or 'The module'} is TorchScript, whose neurons cannot be watched. "
                "Give the Python module."
            )
        if any(map(nn.parameter.is_lazy, part._parameters.values())):
            raise UserError(f"{name or 'The module'} has no weights yet. Run the module once.")
    own = [(part, vars(part)) for part in parts.values()]
    gpus = {x.device.index for x in chain(module.parameters(), module.buffers()) if x.is_cuda}
    generators = random.getstate(), np.random.get_state()
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=gpus):
            copies: dict[int, Tensor] = {}
            for part, state in own:
                _set_state(part, _copied(state, copies, weights=True))
            for part in parts.values():
                _run_eagerly(part)
                _reset(part)
            module.eval()
            yield
    finally:
        for part, state in own:
            _set_state(part, state)
        random.setstate(generators[0])
        np.random.set_state(generators[1])


def rewinder(module: nn.Module) -> Callable[[], None]:
    """A function that puts a borrowed module back in the state that it has now."""
    saved = [(part, vars(part)) for part in module.modules() if not is_stateless(part)]

    def rewind() -> None:
        copies: dict[int, Tensor] = {}
        for part, state in saved:
            _set_state(part, _copied(state, copies, weights=False))

    return rewind


def _set_state(part: nn.Module, state: dict[str, Any]) -> None:
    object.__setattr__(part, "__dict__", state)


def _copied(value: Any, copies: dict[int, Tensor], weights: bool) -> Any:
    """Copy containers and tensors, and parameters too if `weights`. Other objects are shared."""
    kind = type(value)
    if kind in _MAPPINGS:
        mapping = value.copy()
        for key, item in value.items():
            if type(item) not in (bool, int, float, str):
                mapping[key] = _copied(item, copies, weights)
        return mapping
    if kind in (list, tuple):
        return kind([_copied(item, copies, weights) for item in value])
    if kind in (set, deque, np.ndarray):
        return value.copy()
    if not isinstance(value, Tensor) or (isinstance(value, nn.Parameter) and not weights):
        return value
    if id(value) not in copies:
        copy = value.detach().clone()
        is_parameter = isinstance(value, nn.Parameter)
        copies[id(value)] = nn.Parameter(copy, value.requires_grad) if is_parameter else copy
    return copies[id(value)]


def _run_eagerly(part: nn.Module) -> None:
    """Bypass `torch.compile` and `DataParallel`, whose kernels and threads would hide layers."""
    vars(part).pop("_compiled_call_impl", None)
    if (inner := unwrapped(part)) is not part:
        vars(part)["forward"] = inner


def _reset(part: nn.Module) -> None:
    resets = [getattr(part, name) for name in _RESETS if callable(getattr(type(part), name, None))]
    # On a module with weights, a method of such a name might initialize them anew.
    if resets and (has_library_state(part) or all(x.ndim < 2 for x in part.parameters())):
        for reset in filter(inspect.ismethod, resets):
            if not required_arguments(reset):
                reset()


def passes_state(module: nn.Module) -> bool:
    """Whether a module takes its neurons' state and returns the new one, as Norse's do."""
    return "state" in inspect.signature(module.forward).parameters


def required_arguments(function: Callable) -> int:
    """The number of positional arguments that a function has no default for."""
    return sum(
        x.default is x.empty and x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)
        for x in inspect.signature(function).parameters.values()
    )
