"""Watching a module run, and giving each operation to the layer that it belongs to."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from eas_neuro.frontends.pytorch.profiling.layers import LayerCounter
from eas_neuro.frontends.pytorch.profiling.libraries import is_quantized_layer
from eas_neuro.frontends.pytorch.profiling.neurons import ModuleCall, ModuleOutputs
from eas_neuro.frontends.pytorch.profiling.operations import (
    CONVOLUTION,
    DENSE,
    PRODUCT,
    Contraction,
    OperationWatcher,
)

# Their matrices are looked up or applied element by element, and are no synapses.
_NO_PRODUCTS = nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm


class ModuleObserver:
    """Wraps the `forward` of every part of a borrowed module, and counts what runs inside.

    Attributes:
        watcher: Reports the operations, once it is installed and listening.
        layers: Every layer so far, in the order in which they first ran.
        outputs: Every output stream so far.
        top: The root of the tree of calls, which stands for the caller.
        order: When each layer and each call first ended.
    """

    def __init__(self, module: nn.Module) -> None:
        self.watcher = OperationWatcher(self._count, self._note_uncounted)
        self._module, self._class_name = module, type(module).__name__
        self._running = False
        self.forget()
        for name, part in module.named_modules():
            vars(part)["forward"] = self._watched(name, part, part.forward)

    def forget(self) -> None:
        """Drop all that has been counted."""
        self.layers: dict[Hashable, LayerCounter] = {}
        self.outputs: list[ModuleOutputs] = []
        self.top = self._current = ModuleCall("", nn.Module(), self.outputs)
        self.order: dict[object, int] = {}
        self._unread = dict(self._module.named_parameters())
        self._names = {_memory(x): name for name, x in self._unread.items() if _memory(x)}
        self._shapes: dict[str, set[tuple[int, ...]]] = {}
        self._uncounted: dict[str, None] = {}
        self._last_layer: LayerCounter | None = None
        self._last_result: Tensor | None = None
        self._products = 0

    def run(self, arguments: tuple, keywords: dict[str, Any]) -> Any:
        """Call the module once, and return its result."""
        self._running = True
        try:
            with self.watcher.listening():
                return self._module(*arguments, **keywords)
        finally:
            self._running, self._last_layer, self._last_result = False, None, None

    @torch.inference_mode()
    def flush(self) -> None:
        """Measure all that the modules read and gave, so that the neurons can be told."""
        for stream in (*self.outputs, *(call.inputs for call in self.top.walk())):
            stream.flush()

    def uncounted(self, neurons: list[ModuleCall]) -> list[str]:
        """The operations that ran and were not counted, and the weights that no layer read."""
        called = {call.name: call.module for call in self.top.walk()}
        found = list(self._uncounted)
        for name, part in called.items():
            if is_quantized_layer(part):
                found.append(f"{name or self._class_name}, a quantized layer")
        exempt = {call.name for call in neurons if not call.has_layers}
        for name, weights in self._unread.items():
            place = name.rpartition(".")[0]
            holder = self._module.get_submodule(place)
            used = place in called or isinstance(holder, nn.ParameterList | nn.ParameterDict)
            is_matrix = sum(side > 1 for side in weights.shape) > 1
            if used and is_matrix and place not in exempt and not isinstance(holder, _NO_PRODUCTS):
                found.append(f"{name}, weights that no convolution or matrix product reads")
        return found

    def _watched(self, name: str, part: nn.Module, forward: Callable) -> Callable:
        def watched(*arguments: Any, **keywords: Any) -> Any:
            if not self._running:
                return forward(*arguments, **keywords)
            parent, products = self._current, self._products
            if (call := parent.children.get(name)) is None:
                call = parent.children[name] = ModuleCall(name, part, self.outputs)
                call.candidate &= not parent.library
            if call.candidate:
                call.enter(arguments or tuple(keywords.values()))
            self._current = call
            try:
                result = forward(*arguments, **keywords)
            finally:
                self._current = parent
            if call.candidate:
                call.has_layers |= self._products > products
                call.leave(result, self._last_result)
                self.order.setdefault(call, len(self.order))
                if self._last_layer:
                    self._last_layer.followers.add(call)
            if not parent.holds_neurons:
                parent.holds_neurons = call.holds_neurons or call.library or call.fired
            return result

        watched.__wrapped__ = forward  # type: ignore[attr-defined]
        return watched

    def _note_uncounted(self, operation: str) -> None:
        self._uncounted[f"{operation} in {self._current.name or self._class_name}"] = None
        self._mark_read(None)

    def _count(self, call: Contraction, result: Tensor) -> None:
        sides: tuple[int, ...] = (0,)
        weights: Tensor | None = call.right
        if call.kind == PRODUCT:
            call, weights, sides = self._find_weights(call)
        elif call.kind not in (CONVOLUTION, DENSE):
            weights, sides = None, (1,) if call.left is None else (0, 1)
        parameter = None if weights is None else self._names.get(_memory(weights))
        # A slice of a parameter is a layer of its own, as attention's three projections may be.
        place = weights.storage_offset() if weights is not None and parameter else _call_site()
        shape = call.right.shape if call.kind in (CONVOLUTION, DENSE) else None
        key = self._current.name, call.kind, parameter, place, shape
        if (layer := self.layers.get(key)) is None:
            layer = self.layers[key] = LayerCounter(self._name(call, parameter), call, sides)
            self.order[layer] = len(self.order)
            if parameter:
                self._unread.pop(parameter, None)
            elif weights is not None:
                self._mark_read(weights)
        layer.add(call)
        self._last_layer, self._last_result = layer, result
        self._products += 1

    def _find_weights(
        self, call: Contraction
    ) -> tuple[Contraction, Tensor | None, tuple[int, ...]]:
        """A product restated as a dense layer if it is one, its weights, and its other sides.

        Whole-numbered weights must not pass for spikes, even if they are computed in each call.
        """
        assert call.left is not None
        operands = call.left, call.right
        held = [side for side in (1, 0) if _memory(operands[side]) in self._names]
        held = held or [side for side in (1, 0) if self._has_shape_of_weights(operands[side])][:1]
        if len(held) != 1:
            return call, call.right if held else None, () if held else (0, 1)
        weights, x = operands[held[0]], operands[1 - held[0]]
        if weights.ndim != 2:
            return call, weights, (1 - held[0],)
        if held[0] == 1:
            return call._replace(kind=DENSE, right=weights.t()), weights, (0,)
        return (
            call._replace(kind=DENSE, left=x.mT if x.ndim > 1 else x, right=weights),
            weights,
            (0,),
        )

    def _has_shape_of_weights(self, x: Tensor) -> bool:
        """Whether it is shaped like a matrix of the running module, from which it may derive."""
        owner = self._current
        if owner.name not in self._shapes:
            matrices = (each for each in owner.module.parameters() if each.ndim > 1)
            self._shapes[owner.name] = set(map(_sides, matrices))
        return x.ndim > 1 and _sides(x) in self._shapes[owner.name]

    def _mark_read(self, derived: Tensor | None) -> None:
        """Tick off the running module's own parameters, and any that `derived` may come from."""
        owner = self._current
        for name, x in owner.module.named_parameters(owner.name):
            is_own = name.rpartition(".")[0] == owner.name
            if is_own or (derived is not None and x.numel() == derived.numel()):
                self._unread.pop(name, None)

    def _name(self, call: Contraction, parameter: str | None) -> str:
        owner = self._current.name
        if parameter and parameter != "weight" and parameter.startswith(owner):
            return parameter.removesuffix(".weight")
        if call.kind in (CONVOLUTION, DENSE):
            return owner or self._class_name
        suffix = "matmul" if call.kind == PRODUCT else call.kind.replace(" ", "_")
        return f"{owner}.{suffix}" if owner else suffix


def _memory(x: Tensor) -> int:
    """What a tensor has in common with its views, or 0 if that cannot be told."""
    return x.untyped_storage().data_ptr() if x.layout == torch.strided else 0


def _sides(x: Tensor) -> tuple[int, ...]:
    """A shape, up to transposition and axes of 1."""
    return tuple(sorted(side for side in x.shape if side > 1))


def _call_site() -> tuple:
    """The place in the running module's code, which is the same on every turn of a loop."""
    frame, site = sys._getframe(1), []
    while frame.f_back and frame.f_code.co_name != "watched":
        site.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(site)
