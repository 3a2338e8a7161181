"""NumPy's files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError


def load_array(path: Path) -> NDArray:
    try:
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise UserError(f"It is not a NumPy array of numbers: {error}.") from error
