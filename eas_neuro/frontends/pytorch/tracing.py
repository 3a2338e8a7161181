"""Following a module's forward pass, call by call, with its neuron modules as leaves."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch import arithmetic, layers
from eas_neuro.frontends.pytorch.neurons import is_neuron, neuron_op, own_equations
from eas_neuro.frontends.pytorch.recording import (
    BATCH,
    Label,
    Operand,
    Recording,
    Refused,
    Unsupported,
    digest,
)


def _same(tape: Recording, input: Tensor, *_: Any, **__: Any) -> Tensor:
    return tape.addresses(input)


def _dropout(
    tape: Recording, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    layers.expect(training=(bool(training and p), False))
    return tape.addresses(input)


# By the function's name, without the underscores of its operator and in-place forms.
_RULES: dict[str, Callable[..., Tensor]] = {
    **{
        rule.__name__: rule
        for rule in (
            *(layers.conv2d, layers.linear, layers.batch_norm, layers.pad, layers.interpolate),
            *(layers.max_pool2d, layers.avg_pool2d, layers.avg_pool1d, layers.matmul),
            *(arithmetic.leaky_relu, arithmetic.softmax),
        )
    },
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
_SUPPORTED = (
    "The supported ops are conv2d, linear, batch norm, 2-D pooling, nearest upsampling, zero "
    "padding, flattening, concatenation, addition, scaling by constants, sums and means over "
    "time, ReLU, leaky ReLU, SiLU, sigmoid, tanh and softmax"
)
# The share of a silent layer's neurons that are made to fire, so that later layers are tested.
_STAND_IN_RATE = 0.2


class Tracer(TorchFunctionMode):
    """Records what a module computes while it is active. It takes the module over: give it a copy.

    For the first window, `currents` and `spikes` hold each step of what each layer of neurons read
    and gave. The layers that are named `silent` pass random spikes on, as `passed_on` holds.
    """

    def __init__(self, module: nn.Module, steps: int, label: Label, silent: Collection[str]):
        super().__init__()
        self.module, self._silent = module, silent
        self._parts = dict(module.named_modules())
        neurons = {name: part for name, part in self._parts.items() if is_neuron(part)}
        self.tape = Recording(steps, label, neurons)
        self.currents: dict[str, list[Tensor]] = defaultdict(list)
        self.spikes: dict[str, list[Tensor]] = defaultdict(list)
        self.passed_on: dict[str, list[Tensor]] = defaultdict(list)
        self._following, self._random = True, torch.Generator().manual_seed(0)
        self._calls = Counter[str]()
        for name, part in self._parts.items():
            _track(part, name, self.tape.scope)
        for name in neurons:
            self.leaf(name, self._neurons)

    def leaf(self, name: str, rule: Callable[..., Any]) -> None:
        """Call `rule(name, module, *arguments)` as a module's forward, and do not look inside."""
        part, own = self._parts[name], vars(self._parts[name]).get("forward")

        def forward(*arguments: Any, **keywords: Any) -> Any:
            del part.forward  # The rule sees the module as it was.
            vars(part).update({"forward": own} if own else {})
            try:
                if not self._following:
                    return part.forward(*arguments, **keywords)
                with self.paused():
                    return rule(name, part, *arguments, *keywords.values())
            finally:
                part.forward = forward

        part.forward = forward

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._following = False
        try:
            yield
        finally:
            self._following = True

    def refusal(self, error: Unsupported | Refused, name: str | None = None) -> Refused:
        """The whole message, which names the layer: the running one, unless another is given."""
        if isinstance(error, Refused):
            return error
        name = self.tape.scope[-1] if name is None else name
        kind = type(self._parts[name]).__name__
        return Refused(f"{f'{name} ({kind})' if name else kind} cannot be converted: it {error}.")

    def check_finished(self, graph: op.Graph) -> None:
        for name, count in self._calls.items():
            if count < graph.steps and self.tape.label(name)[0] in graph.edges:
                fault = f"runs {count} steps, and the network runs {graph.steps}"
                raise self.refusal(Unsupported(fault), name)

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
            raise self.refusal(Unsupported(fault))

        outcome: Tensor | Refused | None = None
        if name in _RULES and any(map(tape.follows_input, known)):
            # Before the call, which may overwrite a constant.
            outcome = self._apply(name, args, kwargs)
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
        outcome: Tensor | Refused | None,
        known: list[Tensor],
        copied: Callable[[], Tensor | Refused],
    ) -> None:
        """Give a call's result its addresses. `outcome` is its rule's, if it has one."""
        tape = self.tape
        if outcome is None and (name in _CONSTANTS or not any(map(tape.follows_input, known))):
            tape.addresses(y).zero_()
            return
        if outcome is None and name in _COPIES:
            outcome = copied()
        if isinstance(outcome, Tensor) and y.dtype not in (torch.float32, torch.float64):
            outcome = self._blame(known, f"converts a tensor to {y.dtype}, and it must stay float")
        if outcome is None:
            outcome = self._blame(known, f"calls {name}, which is not supported. {_SUPPORTED}")
        if isinstance(outcome, Refused):
            tape.refuse(y, outcome)
        else:
            tape.addresses(y).copy_(outcome.reshape(y.shape))

    def _apply(self, name: str, args: tuple, kwargs: Mapping[str, Any]) -> Tensor | Refused:
        rule = _RULES[name]
        try:
            try:
                signature(rule).bind(self.tape, *args, **kwargs)
            except TypeError as error:
                raise Unsupported(
                    f"calls {name} in a form that is not supported ({error})"
                ) from None
            return rule(self.tape, *args, **kwargs)
        except (Unsupported, Refused) as error:
            return self.refusal(error)

    def _copied(self, func: Callable, args: tuple, kwargs: Mapping[str, Any]) -> Tensor | Refused:
        def moved(x: Any) -> Any:
            if type(x) in (list, tuple):
                return type(x)(map(moved, x))
            if isinstance(x, Tensor) and x.is_floating_point():
                return self.tape.addresses(x)
            if self.tape.follows_input(x):
                self.tape.check(self.tape.addresses(x))  # Only a refused op gives integers.
            return x

        try:
            return func(*moved(args), **{key: moved(value) for key, value in kwargs.items()})
        except Refused as refusal:
            return refusal

    def _set(self, func: Callable, target: Tensor, index: Any, value: Any) -> None:
        func(target, index, value)
        if masks := [x for x in tensors_in(index) if self.tape.follows_input(x)]:
            self.tape.refuse(target, self._blame(masks, "indexes by values of its input"))
        else:
            moved = self.tape.addresses(value) if isinstance(value, Tensor) else 0
            self.tape.addresses(target)[index] = moved

    def _blame(self, inputs: list[Tensor], fault: str) -> Refused:
        """The first op that failed: one before this, or else this one."""
        try:
            for x in inputs:
                self.tape.check(self.tape.addresses(x))
        except Refused as earlier:
            return earlier
        return self.refusal(Unsupported(fault))

    def _neurons(self, name: str, part: nn.Module, current: Tensor, *others: Any) -> Any:
        tape = self.tape
        result = part.forward(current, *others)
        potentials = list(tensors_in([getattr(part, key, None) for key in ("v", "v_seq")]))
        try:
            x, node = self._read_current(name, part, current)
        except (Unsupported, Refused) as error:
            for y in (*tensors_in(result), *potentials):
                tape.refuse(y, self.refusal(error, name))
            return result
        first = self._calls[name] - (steps := len(current) if part.step_mode == "m" else 1)
        frames = x.windows.view(steps, -1) + BATCH * torch.arange(first, first + steps)[:, None]
        addresses = tape.place(node.name, frames)

        def first_window(y: Tensor) -> Tensor:
            return y.reshape(addresses.shape)[:, int(x.windows.flatten().argmin())].clone()

        self.currents[node.name] += first_window(current)
        if not node.fires:
            # What an infinite threshold gives is no spikes, a constant.
            for y in (*potentials, *tensors_in(result if own_equations(part) else None)):
                if y.numel() in (addresses.numel(), addresses[-1].numel()):
                    tape.addresses(y).copy_(addresses.flatten()[-y.numel() :].view(y.shape))
            return result
        self.spikes[node.name] += first_window(result).bool()
        if name in self._silent:
            result = (torch.rand(result.shape, generator=self._random) < _STAND_IN_RATE).float()
        self.passed_on[node.name] += first_window(result).bool()
        tape.addresses(result).copy_(addresses.view(result.shape))
        fault = "fires, and its potential is read. For that, give it v_threshold=float('inf')"
        for y in potentials:
            tape.refuse(y, self.refusal(Unsupported(fault), name))
        return result

    def _read_current(self, name: str, part: nn.Module, x: Tensor) -> tuple[Operand, op.Neuron]:
        tape, (label, stage) = self.tape, self.tape.label(name)
        node = neuron_op(part, label or "neurons", stage, "")
        if not tape.follows_input(x):
            raise Unsupported("reads a tensor that no supported op computes from the input")
        current, first = tape.read(x), self._calls[name]
        node = replace(node, sources=(current.name,))
        self._calls[name] += (count := len(x) if part.step_mode == "m" else 1)
        again = node.name in tape.nodes and digest(tape.nodes[node.name]) != digest(node)
        if again or self._calls[name] > tape.steps:
            raise Unsupported("is called twice in a step. Each place needs a module of its own")
        wanted = torch.arange(first, first + count)[:, None] % current.edge.steps
        if (
            current.frames.numel() != count * BATCH
            or (current.steps.view(count, -1) != wanted).any()
        ):
            raise Unsupported(
                f"has step_mode='{part.step_mode}', and does not get the time steps in order. "
                "With 'm' it takes [T, N, ...], and with 's' one [N, ...] at a time. The example "
                "must have time first too"
            )
        if not first:
            tape.insert(node)
        return current, node


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Those of a tensor, or of nested tuples, lists and dicts, in order."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def _track(module: nn.Module, name: str, scope: list[str]) -> None:
    def leave(*_: Any) -> None:
        scope.pop()

    module.register_forward_pre_hook(lambda *_: scope.append(name), prepend=True)
    module.register_forward_hook(leave)
