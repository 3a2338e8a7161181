"""A user's array as a network's input windows."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eas_neuro.arithmetic import ONE, REAL_MAX
from eas_neuro.errors import UserError
from eas_neuro.graph import TensorType

_WINDOWS = "NTCHW"


def as_windows(x: ArrayLike, edge: TensorType, saturates: bool = False) -> NDArray:
    """[N, steps, C, H, W], from the source network's axes.

    What would be clipped is refused, unless the network `saturates` by design, as detectors do.
    """
    try:
        x, axes = np.asarray(x), edge.source_axes
    except ValueError as error:
        raise UserError(f"The input is not an array: {error}") from None
    sides = dict(zip("THWC", edge.shape, strict=True))
    fits = x.ndim == len(axes) and all(
        n == sides.get(a, n) for a, n in zip(axes, x.shape, strict=True)
    )
    if not (fits and x.size and x.dtype.kind in "buif"):
        wanted = ", ".join(str(sides.get(axis, axis)) for axis in axes)
        raise UserError(
            f"The input must be numbers of [{', '.join(axes)}] = [{wanted}], with N at least 1, "
            f"not {x.dtype} of {list(x.shape)}."
        )
    if not np.isfinite(x).all():
        raise UserError("The input holds NaN or infinity.")
    if not saturates:
        _check_range(x, edge)
    absent = [axis for axis in _WINDOWS if axis not in axes]
    order = [[*absent, *axes].index(axis) for axis in _WINDOWS]
    return x[(None,) * len(absent)].transpose(order)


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
