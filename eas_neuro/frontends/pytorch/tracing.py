"""Follows a module's forward pass call by call, with its neuron modules as leaves.

A call that cannot be converted does not stop the pass. Its result becomes a stand-in, so that one
pass finds every obstacle, and one that no output depends on does no harm.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from inspect import signature
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch import arithmetic, layers
from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter, tensors_in
from eas_neuro.frontends.pytorch.host_rules import HOST_RULES
from eas_neuro.frontends.pytorch.neuron_layers import NeuronRecorder
from eas_neuro.frontends.pytorch.obstacle_log import INLINE_NEURON, ObstacleLog
from eas_neuro.frontends.pytorch.obstacles import UNKNOWN_OP, Unsupported, Untraceable
from eas_neuro.frontends.pytorch.tape import Label, Tape

# The addresses of a call's result, or why it has none.
_Outcome = Tensor | Unsupported | Untraceable


def _same(tape: Tape, input: Tensor, *_: Any, **__: Any) -> Tensor:
    return tape.addresses(input)


def _dropout(
    tape: Tape, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    layers.expect(training=(bool(training and p), False))
    return tape.addresses(input)


# By the function's name, without the underscores of its operator and in-place forms.
_RULES: dict[str, Callable[..., Tensor]] = {
    **{
        rule.__name__: rule
        for rule in (
            *(layers.conv2d, layers.linear, layers.batch_norm, layers.pad, layers.interpolate),
            *(layers.max_pool2d, layers.avg_pool2d, layers.avg_pool1d, layers.lp_pool2d),
            *(layers.conv3d, layers.matmul),
            *(arithmetic.leaky_relu, arithmetic.softmax),
        )
    },
    "bmm": layers.matmul,
    "max_pool3d": partial(layers.pool3d, layers.max_pool2d),
    "avg_pool3d": partial(layers.pool3d, layers.avg_pool2d),
    "adaptive_avg_pool2d": partial(layers.adaptive_pool, "avg"),
    "adaptive_max_pool2d": partial(layers.adaptive_pool, "max"),
    **dict.fromkeys(("add", "radd", "iadd"), arithmetic.add),
    **dict.fromkeys(("sub", "isub", "subtract"), arithmetic.sub),
    **dict.fromkeys(("mul", "rmul", "imul", "multiply"), arithmetic.mul),
    **dict.fromkeys(("div", "idiv", "truediv", "divide", "true_divide"), arithmetic.div),
    "rsub": lambda tape, input, other: arithmetic.sub(tape, other, input),
    "neg": lambda tape, input: arithmetic.mul(tape, input, -1),
    **{name: partial(arithmetic.activate, name) for name in ("relu", "silu", "sigmoid", "tanh")},
    "sum": partial(arithmetic.reduce, "sum"),
    "mean": partial(arithmetic.reduce, "avg"),
    "amax": partial(arithmetic.reduce, "max"),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d"), _dropout),
    **dict.fromkeys(("clone", "contiguous", "to", "float", "double", "type", "type_as"), _same),
    "copy": lambda tape, input, src, **_: tape.addresses(src).expand(input.shape),
}
# These copy entries, so the same call on the addresses gives the result's.
_COPIES = {
    *("cat", "concat", "concatenate", "stack", "reshape", "reshape_as", "flatten", "getitem"),
    *("repeat", "repeat_interleave", "tile", "index_select", "channel_shuffle", "pixel_unshuffle"),
    *("flip", "roll", "gather", "hstack"),
}
_CONSTANTS = {
    *("zeros_like", "ones_like", "empty_like", "full_like", "zero", "fill"),
    *("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor"),
}
_VIEWS_IN_PLACE = {"squeeze_", "unsqueeze_", "transpose_", "t_", "detach_", "requires_grad_"}
# These hand a tensor's values to Python, where they can steer the pass.
_ESCAPES = {
    *("bool", "int", "float", "index", "array", "contains"),
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
}
_THRESHOLDS = {"gt", "ge", "greater", "greater_equal", "heaviside", "sign"}


class Tracer(TorchFunctionMode):
    """Records what a module computes while it is active. It takes the module over: give it a copy.

    Args:
        module: The module.
        neurons: The adapter of each neuron module, by its name.
        steps: The network's time steps.
        label: Names the ops.
        silent: The neuron modules that pass on random spikes, since they fire none of their own.

    Attributes:
        tape: The ops so far.
        obstacles: The obstacles so far.
        neurons: What each layer of neurons read and gave.
    """

    def __init__(
        self,
        module: nn.Module,
        neurons: Mapping[str, NeuronAdapter],
        steps: int,
        label: Label,
        silent: Collection[str],
    ) -> None:
        super().__init__()
        self.module, self._parts = module, dict(module.named_modules())
        self.tape = Tape(steps, label, neurons)
        self.obstacles = ObstacleLog(self.tape, self._parts)
        self.neurons = NeuronRecorder(self.tape, self.obstacles, silent)
        self._adapters, self._following = neurons, True
        for name, part in self._parts.items():
            _track(part, name, self.tape.scope)
        for name in neurons:
            self.leaf(name, self._neurons)

    def leaf(self, name: str, rule: Callable[..., Any]) -> None:
        """Call `rule(name, module, *arguments, **keywords)` in place of a module's forward."""
        part, own = self._parts[name], vars(self._parts[name]).get("forward")

        def forward(*arguments: Any, **keywords: Any) -> Any:
            del part.forward  # The rule sees the module as it was.
            vars(part).update({"forward": own} if own else {})
            try:
                if not self._following:
                    return part.forward(*arguments, **keywords)
                with self.paused():
                    return rule(name, part, *arguments, **keywords)
            finally:
                part.forward = forward

        part.forward = forward

    @contextmanager
    def paused(self, paused: bool = True) -> Iterator[None]:
        """Inside this, calls are not followed."""
        before, self._following = self._following, not paused
        try:
            yield
        finally:
            self._following = before

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        tape, kwargs = self.tape, kwargs or {}
        inputs = list(tensors_in((args, kwargs))) if self._following else []
        if not (known := [x for x in inputs if tape.knows(x)]):
            return func(*args, **kwargs)
        full = getattr(func, "__name__", repr(func))
        name, special = full.strip("_"), full.startswith("__")
        if name == "setitem":
            return self._set(func, *args)
        if name == "get" or full in _VIEWS_IN_PLACE:  # The first is a property, such as `shape`.
            return func(*args, **kwargs)
        escapes = name in _ESCAPES and (special or name not in ("bool", "int", "float"))
        if escapes and any(map(tape.follows_input, known)):
            fault = f"reads a tensor's values with {full}. A pass may not depend on its data"
            self.obstacles.always(Unsupported(fault))

        outcome: _Outcome | None = None
        if (name in _RULES or name in HOST_RULES) and any(map(tape.follows_input, known)):
            # Before the call, which may overwrite a constant.
            outcome = self._apply(name, known, args, kwargs)
        result = func(*args, **kwargs)
        writes = name[0] == "i" if special else full.endswith("_")
        writes = writes or kwargs.get("inplace") or "out" in kwargs
        for y in tensors_in(result):
            is_view = not writes and any(y.untyped_storage() is x.untyped_storage() for x in inputs)
            if outcome is not None or not is_view:
                self._record(y, name, outcome, known, partial(self._copied, func, args, kwargs))
        return result

    def _record(
        self,
        y: Tensor,
        name: str,
        outcome: _Outcome | None,
        known: list[Tensor],
        copied: Callable[[], _Outcome],
    ) -> None:
        """Give a call's result its addresses. `outcome` is its rule's, if it has one."""
        tape = self.tape
        if outcome is None and (name in _CONSTANTS or not any(map(tape.follows_input, known))):
            tape.addresses(y).zero_()
            return
        if outcome is None and name in _COPIES:
            outcome = copied()
        if isinstance(outcome, Tensor) and y.dtype not in (torch.float32, torch.float64):
            outcome = Unsupported(f"gives a tensor of {y.dtype}, and it must stay float")
        if outcome is None:
            inline = name in _THRESHOLDS
            outcome = Unsupported(INLINE_NEURON if inline else f"calls {name}, {UNKNOWN_OP}")
        if isinstance(outcome, Tensor):
            tape.addresses(y).copy_(outcome.reshape(y.shape))
        else:
            self.obstacles.stand_in(y, known, outcome)

    def _apply(
        self, name: str, inputs: Sequence[Tensor], args: tuple, kwargs: Mapping[str, Any]
    ) -> _Outcome:
        """Follow the function's rule, or else the one that holds only after the last spike."""
        tape, fault = self.tape, Unsupported(f"calls {name}, which may only follow the last spike")
        try:
            if name in _RULES:
                return self._follow(_RULES[name], name, args, kwargs)
        except Untraceable as lost:
            return lost
        except Unsupported as error:
            fault = error
        if name not in HOST_RULES:
            return fault
        before = len(tape.nodes)
        try:
            addresses = self._follow(HOST_RULES[name], name, args, kwargs)
        except (Unsupported, Untraceable) as error:
            return fault if name in _RULES else error
        for node in islice(reversed(tape.nodes.values()), len(tape.nodes) - before):
            if isinstance(node, op.Gather | op.Elementwise):
                self.obstacles.host_only(node.name, inputs, fault)
        return addresses

    def _follow(
        self, rule: Callable[..., Tensor], name: str, args: tuple, kwargs: Mapping[str, Any]
    ) -> Tensor:
        try:
            signature(rule).bind(self.tape, *args, **kwargs)
        except TypeError as error:
            raise Unsupported(f"calls {name} in a form that is not supported ({error})") from None
        return rule(self.tape, *args, **kwargs)

    def _copied(self, func: Callable, args: tuple, kwargs: Mapping[str, Any]) -> _Outcome:
        def moved(x: Any) -> Any:
            if type(x) in (list, tuple):
                return type(x)(map(moved, x))
            if isinstance(x, Tensor) and x.is_floating_point():
                return self.tape.addresses(x)
            if self.tape.follows_input(x):
                raise Untraceable  # Only an obstacle gives integers or booleans.
            return x

        with suppress(Untraceable):
            return func(*moved(args), **{key: moved(value) for key, value in kwargs.items()})
        return Untraceable()

    def _set(self, func: Callable, target: Tensor, index: Any, value: Any) -> None:
        func(target, index, value)
        if masks := [x for x in tensors_in(index) if self.tape.follows_input(x)]:
            self.obstacles.stand_in(target, [target, *masks, *tensors_in(value)], Untraceable())
        else:
            moved = self.tape.addresses(value).clone() if isinstance(value, Tensor) else 0
            self.tape.addresses(target)[index] = moved

    def _neurons(self, name: str, part: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        x, *state = tensors_in((arguments, keywords))
        adapter = self._adapters[name]
        with self.paused(False):
            current = adapter.current(x)
        call = partial(part.forward, *arguments, **keywords)
        self.tape.scope.append(name)  # A direct call of `forward` passes no hook.
        returned = self.neurons.record(name, adapter, current, state, call)
        self.tape.scope.pop()
        return returned


def _track(module: nn.Module, name: str, scope: list[str]) -> None:
    """Keep the module's name at the end of `scope` while it runs."""

    def leave(*_: Any) -> None:
        scope.pop()

    module.register_forward_pre_hook(lambda *_: scope.append(name), prepend=True)
    module.register_forward_hook(leave)
