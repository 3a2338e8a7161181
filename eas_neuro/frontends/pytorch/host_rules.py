"""PyTorch's functions on tensors of any arrangement, as ops that only the host can run.

A detector's head reshapes, joins and decodes its maps in ways that synapses cannot. These rules
gather one window's entries in the order that an op needs, whatever the tensor's axes. Each takes
the arguments of PyTorch's own function, and gives the addresses of its result.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch import layers
from eas_neuro.frontends.pytorch.obstacles import Misarranged, Unsupported
from eas_neuro.frontends.pytorch.tape import BATCH, Tape, frames_of

_MIXED = "mixes the windows of a batch"
_Apply = Callable[[str], str]


def batch_axis(addresses: Tensor) -> int | None:
    """Find the axis along which a tensor's windows lie, if one axis holds just those."""
    windows, constant = frames_of(addresses) % BATCH, addresses == 0
    for axis in (n for n, side in enumerate(addresses.shape) if side == BATCH):
        if ((windows == _along(axis, addresses)) | constant).all():
            return axis
    return None


def windows_of(addresses: Tensor) -> Tensor:
    """Give each entry's window. A constant takes the window of the entries around it."""
    if addresses.all():
        return frames_of(addresses) % BATCH
    if (axis := batch_axis(addresses)) is None:
        raise Misarranged(_MIXED)
    return _along(axis, addresses)


def gather(tape: Tape, x: Tensor, windows: Tensor, edge: op.TensorType) -> str:
    """Add the op that takes each window's entries of x, in order, as a value of this type.

    Raises:
        Unsupported: The windows do not all hold the same entries, each of its own.
    """
    addresses = tape.addresses(x)
    tape.check(addresses)
    names = tape.values_at(addresses) or [next(iter(tape.edges))]
    rows, values = _by_window(addresses, windows), _by_window(x, windows)
    positions, constant = tape.positions(rows, names), rows == 0
    constants = values[0][constant[0]]
    own = (frames_of(rows) % BATCH == torch.arange(BATCH)[:, None]) | constant
    alike = (positions == positions[0]).all() and (constant == constant[0]).all()
    if not (own.all() and alike and (values[:, constant[0]] == constants).all()):
        raise Misarranged(_MIXED)
    entries = sum(tape.edges[name].steps * tape.edges[name].size for name in names)
    indices = positions[0].masked_scatter(constant[0], entries + torch.arange(len(constants)))
    kept = constants.float().numpy() if len(constants) else None
    return tape.add(op.Gather, names, edge, indices.int().numpy(), kept)


def flat(size: int) -> op.TensorType:
    """The type of one step of so many entries."""
    return op.TensorType(1, 1, 1, size, axes="C")


def _each_entry(tape: Tape, x: Tensor, apply: _Apply) -> Tensor:
    """Apply an op that treats all entries alike to each value of x, wherever its entries lie."""
    addresses = tape.addresses(x)
    tape.check(addresses)
    if not addresses.all():
        windows = windows_of(addresses)
        return _scatter(tape, apply(gather(tape, x, windows, flat(x.numel() // BATCH))), windows)
    result = torch.empty_like(addresses)
    for name in tape.values_at(addresses):
        own = tape.belongs_to(addresses, name)
        result[own] = tape.moved(addresses[own], apply(name))
    return result


def _unary(function: str, tape: Tape, input: Tensor) -> Tensor:
    return _each_entry(tape, input, lambda name: tape.add(op.Elementwise, [name], function))


def _activate(function: str, tape: Tape, input: Tensor, inplace: bool = False) -> Tensor:
    return _each_entry(tape, input, lambda name: tape.add(op.Activate, [name], function))


def _softplus(tape: Tape, input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    layers.expect(beta=(beta, 1))
    return _unary("Softplus", tape, input)


def _binary(function: str, tape: Tape, input: Any, other: Any) -> Tensor:
    reflected = not tape.follows_input(input)
    x, y = (other, input) if reflected else (input, other)
    shape = np.broadcast_shapes(np.shape(x), np.shape(y))
    x, y = x.expand(shape), torch.as_tensor(y)
    if y.numel() == 1 and not tape.follows_input(y):
        number = y.float().numpy().reshape(1).copy()
        return _each_entry(
            tape, x, lambda name: tape.add(op.Elementwise, [name], function, number, reflected)
        )
    y = y.expand(shape)
    if tape.follows_input(y) and (aligned := _aligned(function, tape, x, y)) is not None:
        return aligned
    windows, edge = windows_of(tape.addresses(x)), flat(x.numel() // BATCH)
    sources, constant = [gather(tape, x, windows, edge)], None
    if tape.follows_input(y):
        sources.append(gather(tape, y, windows, edge))
    elif ((rows := _by_window(y, windows)) == rows[0]).all():
        constant = rows[0].float().numpy()
    else:
        raise Misarranged(_MIXED)
    return _scatter(tape, tape.add(op.Elementwise, sources, function, constant, reflected), windows)


def _aligned(function: str, tape: Tape, x: Tensor, y: Tensor) -> Tensor | None:
    """Join two values entry by entry, if x and y hold the same frames of them."""
    try:
        first, second = tape.read(x), tape.read(y)
    except Unsupported:
        return None
    if first.edge.shape != second.edge.shape or not torch.equal(first.frames, second.frames):
        return None
    return tape.place(tape.add(op.Elementwise, [first.name, second.name], function), first.frames)


def _reflected(function: str, tape: Tape, input: Tensor, other: Any) -> Tensor:
    return _binary(function, tape, other, input)


def _clamp(tape: Tape, input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is not None:
        input = _holding(tape, input, _binary("Max", tape, input, min))
    return tape.addresses(input) if max is None else _binary("Min", tape, input, max)


def _lines(tape: Tape, x: Tensor, axes: Sequence[int], as_rows: bool = False) -> tuple[str, Tensor]:
    """Gather x with the entries along some axes as the channels, or `as_rows` of one channel.

    Returns:
        The gathered value, and the window of each entry of x, with those axes moved first.
    """
    moved = x.movedim(tuple(axes), tuple(range(len(axes))))
    length, windows = moved.shape[: len(axes)].numel(), windows_of(tape.addresses(moved))
    if (windows != windows[(0,) * len(axes)]).any():
        raise Misarranged(_MIXED)
    lines = x.numel() // length // BATCH
    shape = (length, lines, 1) if as_rows else (lines, 1, length)
    return gather(tape, moved, windows, op.TensorType(1, *shape, axes="CHW")), windows


def _softmax(
    logarithm: bool, tape: Tape, input: Tensor, dim: int | None = None, **_: Any
) -> Tensor:
    if dim is None:
        raise Unsupported("takes a softmax with no dim")
    kind, function = (op.Elementwise, "LogSoftmax") if logarithm else (op.Activate, "softmax")
    name, windows = _lines(tape, input, [dim])
    return _scatter(tape, tape.add(kind, [name], function), windows).movedim(0, dim)


def _reduce(
    mode: str,
    tape: Tape,
    input: Tensor,
    dim: Any = None,
    keepdim: bool = False,
    *,
    axis: Any = None,
) -> Tensor:
    if (chosen := dim if axis is None else axis) is None:
        raise Misarranged(_MIXED)
    name, windows = _lines(tape, input, axes := np.ravel(chosen).tolist(), as_rows=True)
    pooled = tape.add(op.Pool, [name], mode, op.Geometry((tape.edges[name].height, 1)))
    return _scatter(tape, pooled, windows[(0,) * len(axes)])


def _extreme(
    function: str,
    tape: Tape,
    input: Tensor,
    other: Any = None,
    keepdim: bool = False,
    *,
    dim: int | None = None,
) -> Tensor:
    """PyTorch's max and min take either a second tensor or an axis."""
    if isinstance(other, Tensor):
        return _binary(function, tape, input, other)
    if function == "Min":
        raise Unsupported("takes a minimum along an axis")
    return _reduce("max", tape, input, dim if other is None else other)


def _linear(tape: Tape, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    shift = np.zeros(len(weight)) if bias is None else layers.constant(tape, bias)
    conv = op.FloatConv(layers.constant(tape, weight)[:, None, None], shift)
    name, windows = _lines(tape, input, [-1])
    results = windows[0].expand(len(weight), *windows.shape[1:])
    return _scatter(tape, tape.add(op.Conv, [name], conv), results).movedim(0, -1)


def _matmul(tape: Tape, input: Tensor, other: Tensor) -> Tensor:
    if other.ndim > 2:
        raise Unsupported("multiplies by a tensor that is not a matrix of weights")
    return _linear(tape, input, other.T if other.ndim == 2 else other[None])


def _on_images(
    rule: Callable[..., Tensor], tape: Tape, input: Tensor, *others: Any, **options: Any
) -> Tensor:
    """Follow a layer's own rule, after gathering its input as [N, C, H, W]."""
    addresses = tape.addresses(input)
    if input.ndim != 4 or batch_axis(addresses) != 0:
        raise Misarranged(_MIXED)
    _, channels, height, width = input.shape
    windows, edge = _along(0, addresses), op.TensorType(1, height, width, channels, axes="CHW")
    images = _scatter(tape, gather(tape, input, windows, edge), windows)
    return rule(tape, _holding(tape, input, images), *others, **options)


def _holding(tape: Tape, like: Tensor, addresses: Tensor) -> Tensor:
    """Copy a tensor, and give the copy these addresses."""
    y = like.clone()
    tape.addresses(y).copy_(addresses.reshape(y.shape))
    return y


def _along(axis: int, like: Tensor) -> Tensor:
    return torch.arange(BATCH).view(-1, *[1] * (like.ndim - 1 - axis)).expand(like.shape)


def _by_window(x: Tensor, windows: Tensor) -> Tensor:
    rows = [x[windows == window] for window in range(BATCH)]
    if len({len(row) for row in rows}) > 1:
        raise Misarranged(_MIXED)
    return torch.stack(rows)


def _scatter(tape: Tape, name: str, windows: Tensor) -> Tensor:
    """Give the addresses of a tensor whose windows hold a value's entries, in order."""
    addresses = torch.empty(windows.shape, dtype=torch.int64)
    for window, entries in enumerate(tape.place(name, torch.arange(BATCH))):
        addresses[windows == window] = entries
    return addresses


# By the function's name, without the underscores of its operator and in-place forms.
HOST_RULES: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_unary, name.title()) for name in ("abs", "exp", "log", "sqrt")},
    **{name: partial(_activate, name) for name in ("relu", "silu", "sigmoid", "tanh")},
    **dict.fromkeys(("add", "radd", "iadd"), partial(_binary, "Add")),
    **dict.fromkeys(("sub", "isub", "subtract"), partial(_binary, "Sub")),
    **dict.fromkeys(("mul", "rmul", "imul", "multiply"), partial(_binary, "Mul")),
    **dict.fromkeys(("div", "idiv", "truediv", "divide", "true_divide"), partial(_binary, "Div")),
    **dict.fromkeys(("rdiv", "rtruediv"), partial(_reflected, "Div")),
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "rsub": partial(_reflected, "Sub"),
    "rpow": partial(_reflected, "Pow"),
    **dict.fromkeys(
        ("pow", "ipow"), lambda tape, input, exponent: _binary("Pow", tape, input, exponent)
    ),
    "square": lambda tape, input: _binary("Pow", tape, input, 2),
    "neg": lambda tape, input: _binary("Mul", tape, input, -1),
    "maximum": partial(_binary, "Max"),
    "minimum": partial(_binary, "Min"),
    "max": partial(_extreme, "Max"),
    "min": partial(_extreme, "Min"),
    "clamp_min": lambda tape, input, min: _clamp(tape, input, min=min),
    "clamp_max": lambda tape, input, max: _clamp(tape, input, max=max),
    "softplus": _softplus,
    "softmax": partial(_softmax, False),
    "log_softmax": partial(_softmax, True),
    "sum": partial(_reduce, "sum"),
    "mean": partial(_reduce, "avg"),
    "amax": partial(_reduce, "max"),
    "linear": _linear,
    "matmul": _matmul,
    **{
        rule.__name__: partial(_on_images, rule)
        for rule in (layers.conv2d, layers.batch_norm, layers.max_pool2d, layers.avg_pool2d)
    },
}
