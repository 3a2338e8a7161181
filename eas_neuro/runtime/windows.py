"""Checking a user's array, and arranging it as a network's input windows."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.arithmetic import ONE, REAL_MAX
from eas_neuro.bundle import Model
from eas_neuro.errors import UserError
from eas_neuro.events.tensors import Tensors
from eas_neuro.graph import TensorType

_WINDOWS = "NTCHW"


def as_windows(model: Model, x: Any, axes: str | None = None) -> Tensors:
    """Arrange an array as a model's input, to give it to `verify`, `profile` or `inspect`.

    Those calls take a plain array too. This one adds a way to name its axes.

    Args:
        model: A bundle.
        x: A batch, as an array or a torch tensor.
        axes: The order of its axes, as for a `Session`.

    Returns:
        The windows, which serve wherever a recording does.

    Raises:
        UserError: The shape is wrong or ambiguous, or a value is one that would be clipped in a
            network that was not trained so.
    """
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        x = x.detach().cpu().float()  # NumPy takes no gradient, GPU memory or bfloat16.
    try:
        x = np.asarray(x)
    except ValueError as error:
        raise UserError(f"The input is not an array: {error}") from None
    kind = model.running_graph.input.edge
    order = kind.source_axes if axes is None else _named(axes, kind.source_axes)
    if kind.merges_time and axes is None and x.ndim == len(kind.axes) and not len(x) % kind.steps:
        x = x.reshape(len(x) // kind.steps, kind.steps, *x.shape[1:])
    _check_shape(x, order, kind)
    if axes is None and not model.provenance.own_axes and x.shape[0] == x.shape[1] > 1:
        raise UserError(
            f"The input has {len(x)} windows of {len(x)} bins, so its shape does not show which "
            'axis is which. Give axes="NTCHW" if the batch comes first, or axes="TNCHW" if time '
            "does. Outside a Session, give eas_neuro.as_windows(bundle, x, axes) for the array."
        )
    if not np.isfinite(x).all():
        raise UserError("The input holds NaN or infinity.")
    if not model.input.saturates:
        _check_range(x, kind)
    return Tensors("an array", batch_first(x, order))


def batch_first(x: NDArray, axes: str) -> NDArray:
    """A view of an array with these axes as [N, steps, C, H, W]. An axis that it lacks has 1."""
    absent = [axis for axis in _WINDOWS if axis not in axes]
    return x[(None,) * len(absent)].transpose([[*absent, *axes].index(a) for a in _WINDOWS])


def _named(axes: str, usual: str) -> str:
    if sorted(order := str(axes).upper()) != sorted(usual):
        raise UserError(f"axes must have the letters of {usual}, in any order, not '{axes}'.")
    return order


def _check_shape(x: NDArray, axes: str, kind: TensorType) -> None:
    sides = dict(zip("THWC", kind.shape, strict=True))

    def fits(order: str) -> bool:
        pairs = zip(order, x.shape, strict=False)
        return x.ndim == len(order) and all(n == sides.get(axis, n) for axis, n in pairs)

    if not (fits(axes) and x.size and x.dtype.kind in "buif"):
        wanted, swapped = ", ".join(str(sides.get(a, a)) for a in axes), axes[1::-1] + axes[2:]
        hint = f' For that order, give axes="{swapped}".' * (fits(swapped) and not fits(axes))
        raise UserError(
            f"The input must be numbers of [{', '.join(axes)}] = [{wanted}], with N at least 1, "
            f"not {x.dtype} of {list(x.shape)}.{hint}"
        )


def _check_range(x: NDArray, edge: TensorType) -> None:
    least, most = float(x.min()), float(x.max())
    if not edge.spikes:
        if max(-least, most) > REAL_MAX / ONE:
            raise UserError(f"The input must lie within ±128, and it spans {least:g} to {most:g}.")
    elif least < 0 or most > edge.peak or (x.dtype.kind == "f" and (x != np.rint(x)).any()):
        raise UserError(
            f"This network takes whole numbers from 0 to {edge.peak}, and the input has others, "
            f"from {least:g} to {most:g}. Export it for such input: with an example of it, "
            "or with --set max_count=N."
        )
