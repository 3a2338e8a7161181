"""Reading and writing PyTorch files without running any code from them."""

import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from eas_neuro.errors import UserError
from eas_neuro.file_kinds import CHECKPOINT, file_kind
from eas_neuro.files import replacing
from eas_neuro.limits import MAX_CHECKPOINT_BYTES

# The authors save their scores as NumPy scalars, which NumPy 1 and 2 name differently.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_SCALARS: list[Any] = [
    (_SCALAR, "numpy.core.multiarray.scalar"),
    (_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(code)) for code in ("f8", "f4", "i8", "i4")),
]


_RUNS_FILE = "best_ckpt.pth"


def read_bytes(path: Path) -> bytes:
    """Read a file that is meant as a checkpoint."""
    if (path / _RUNS_FILE).is_file():
        raise UserError(f"{path} is a run's folder. Give its checkpoint, {path / _RUNS_FILE}.")
    if not path.is_file():
        raise UserError(f"There is no checkpoint file {path}.")
    if (size := path.stat().st_size) > MAX_CHECKPOINT_BYTES:
        raise UserError(f"{path} has {size:,} bytes. The limit is {MAX_CHECKPOINT_BYTES:,}.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def unpack(data: bytes, path: Path) -> Any:
    """Give what `torch.save` stored in these bytes. `path` names them in errors."""
    try:
        _check_sums(io.BytesIO(data))
        with warnings.catch_warnings(), torch.serialization.safe_globals(_NUMPY_SCALARS):
            warnings.simplefilter("ignore")
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        if (kind := file_kind(path)) not in (None, CHECKPOINT):
            raise UserError(
                f"{path} is {kind}, not a PyTorch checkpoint. Give the checkpoint that training "
                "wrote, such as best_ckpt.pth."
            ) from error
        if called := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path} would run code when loaded ({called[1]}), so it is refused. "
                "Save the model's state_dict() alone."
            ) from error
        raise UserError(
            f"{path} is cut short, damaged, or not a PyTorch checkpoint as torch.save writes "
            "them by default."
        ) from error


def _check_sums(file: io.BytesIO) -> None:
    """Verify the archive's checksums, which torch.load ignores. A sum of 0 was never computed."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.CRC:
                    archive.read(member)


def write(path: Path, contents: dict[str, Any]) -> None:
    """Save as `torch.save` does. The file appears only once it is whole."""
    # Through memory, because torch reports a full disk as a RuntimeError without its cause.
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    with replacing(path) as draft:
        draft.write_bytes(buffer.getbuffer())
