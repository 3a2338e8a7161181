"""Choosing whole numbers for a matrix of weights, a row for each output channel."""

import numpy as np
from numpy.typing import NDArray

# Shares of a row's largest weight that are tried as the top of its range.
CLIPS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.22)
NUDGES = 3
DAMPING = 0.05
BLOCK = 128


def best_steps(rows: NDArray, bits: int) -> NDArray:
    """Find each row's step with the least squared error. With few bits, outliers are clipped."""
    low, high = _range(bits)
    rows = rows.astype(np.float32)
    whole = np.maximum(rows.max(1) / high, rows.min(1) / low).clip(min=1e-12)
    if bits >= 7:
        return whole.astype(np.float64)
    errors = []
    for clip in CLIPS:
        exact = rows / (whole * clip)[:, None]
        errors.append(np.square(np.rint(exact).clip(low, high) - exact).sum(1) * clip**2)
    return whole * np.array(CLIPS)[np.argmin(errors, axis=0)]


def round_mantissas(rows: NDArray, bits: int, moments: NDArray | None) -> NDArray:
    """Round for the least error in a row's sums. `moments` are the inputs' second moments."""
    if moments is None or not moments.any():
        return _balanced(rows, *_range(bits))
    return _compensated(rows, *_range(bits), moments)


def relative_error(quantized: NDArray, exact: NDArray) -> float:
    return float(np.sqrt(np.square(quantized - exact).sum() / (np.square(exact).sum() or 1)))


def _balanced(rows: NDArray, low: int, high: int) -> NDArray:
    """Round each row so that its errors nearly cancel, which pays as spikes are never negative."""
    nudge = np.zeros((len(rows), 1))
    for _ in range(NUDGES):
        excess = (np.rint(rows + nudge).clip(low, high) - rows).mean(1, keepdims=True)
        nudge = (nudge - 0.7 * excess).clip(-0.25, 0.25)
    return np.rint(rows + nudge).clip(low, high)


def _compensated(rows: NDArray, low: int, high: int, moments: NDArray) -> NDArray:
    """Round by GPTQ (Frantar et al., 2022): later columns make up for each column's error."""
    import scipy.linalg  # It is slow to import, and only calibration needs it.

    damped = moments + DAMPING * np.diag(moments).mean() * np.eye(len(moments))
    spread = scipy.linalg.cholesky(np.linalg.inv(damped))
    columns = rows.T.copy()
    for start in range(0, len(columns), BLOCK):
        stop = min(start + BLOCK, len(columns))
        errors = np.empty_like(columns[start:stop])
        for index in range(start, stop):
            exact = columns[index] - spread[start:index, index] @ errors[: index - start]
            columns[index] = np.rint(exact).clip(low, high)
            errors[index - start] = (exact - columns[index]) / spread[index, index]
        columns[stop:] -= spread[start:stop, stop:].T @ errors
    return columns.T


def _range(bits: int) -> tuple[int, int]:
    return -(1 << bits - 1), (1 << bits - 1) - 1
