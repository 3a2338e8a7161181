"""Checking that a state dict is whole, and fits its network."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from eas_neuro.errors import UserError

State = dict[str, Tensor]


def clean(state: Any) -> State:
    """The tensors, without DataParallel's prefix."""
    if not isinstance(state, Mapping) or not state:
        raise UserError("it holds no state dict.")
    cleaned = {}
    for key, value in state.items():
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
            raise UserError(f"it is not an EAS-SNN checkpoint: {key!r:.60} is not a plain tensor.")
        cleaned[str(key).removeprefix("module.")] = value.detach()
    return cleaned


def conform(state: State, expected: State, ignored: Callable[[str], bool]) -> State:
    """A copy of `state` in the expected types. A wrong key is refused, unless `ignored`."""
    for fault, keys in (
        ("missing", [key for key in expected if key not in state]),
        ("unexpected", [key for key in state if key not in expected and not ignored(key)]),
    ):
        if keys:
            more = f", and so are {len(keys) - 1} more" if len(keys) > 1 else ""
            raise UserError(f"the key {keys[0]:.120} is {fault}{more}.")
    conformed = {}
    for key, like in expected.items():
        if state[key].shape != like.shape:
            raise UserError(f"{key} has shape {list(state[key].shape)}, not {list(like.shape)}.")
        if like.is_floating_point() and not state[key].is_floating_point():
            raise UserError(f"{key} holds {state[key].dtype}, not real numbers.")
        value = state[key].to("cpu", like.dtype, copy=True, memory_format=torch.contiguous_format)
        if not value.isfinite().all():
            raise UserError(f"{key} holds NaN or infinity.")
        if key.endswith("running_var") and (value < 0).any():
            raise UserError(f"{key} holds a negative variance.")
        conformed[key] = value
    return conformed
