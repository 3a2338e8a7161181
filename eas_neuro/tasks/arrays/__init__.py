"""The task of a network whose outputs mean nothing to us: they are passed on as they are."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.display import counted
from eas_neuro.errors import UserError
from eas_neuro.events import Frame
from eas_neuro.files import replacing
from eas_neuro.graph import TensorType
from eas_neuro.tasks.base import RunSummary, Task, Write

_ONLY_ARRAYS = (
    "This network gives arrays, not boxes or classes. `eas-neuro run -o F.npy` writes them, and in "
    "Python a Session gives them. If it is a classifier, give class folders, as "
    "SPLIT/CLASS/recording, or --set class_names=A,B,... If it is a detector, give Python's "
    "Detector, evaluate or compare a decode function."
)


class Arrays(Task):
    """A window's prediction is one record, with the fields `output0`, `output1` and so on.

    Each has the source network's axes, without the batch.
    """

    gives = "arrays"

    def decode(
        self, outputs: Sequence[NDArray], types: Sequence[TensorType], frame: Frame
    ) -> NDArray:
        arrays = without_batch(outputs, types)
        fields = [(f"output{index}", "f4", y.shape) for index, y in enumerate(arrays)]
        return np.array([(frame.time, *arrays)], [("t", "i8"), *fields])

    @contextmanager
    def writer(self, path: Path, windows: int) -> Iterator[Write]:
        """The file's first axis is the window. Several outputs are its fields."""
        if path.suffix.lower() != ".npy":
            raise UserError(f"This network gives arrays, so {path} must end in .npy.")
        stored, written = None, 0

        def write(predictions: NDArray) -> None:
            nonlocal stored, written
            arrays = _outputs(predictions)
            if stored is None:
                fields = np.dtype(predictions.dtype.descr[1:])
                layout = (fields, (windows,)) if arrays[1:] else ("f4", (windows, *arrays[0].shape))
                stored = np.lib.format.open_memmap(draft, "w+", *layout)
                stack.callback(stored.flush)
            stored[written] = arrays if arrays[1:] else arrays[0]
            written += 1

        with replacing(path) as draft, ExitStack() as stack:
            yield write

    def run_summary(self) -> RunSummary:
        return _OutputShapes()

    def no_predictions(self) -> NDArray:
        raise UserError(_ONLY_ARRAYS)

    def require_score(self) -> None:
        raise UserError(_ONLY_ARRAYS)


def without_batch(outputs: Sequence[NDArray], types: Sequence[TensorType]) -> tuple[NDArray, ...]:
    """One window's outputs under the source network's axes, but for the batch axis."""
    pairs = zip(outputs, types, strict=True)
    return tuple(kind.to_source(y[None]).reshape(kind.window_shape) for y, kind in pairs)


def _outputs(predictions: NDArray) -> tuple[NDArray, ...]:
    return tuple(predictions[name][0] for name in (predictions.dtype.names or ())[1:])


class _OutputShapes(RunSummary):
    shapes: Sequence[tuple[int, ...]] = ()

    def add(self, predictions: NDArray) -> None:
        super().add(predictions)
        self.shapes = [y.shape for y in _outputs(predictions)]

    def sentence(self, source: str) -> str:
        sizes = " and ".join(str(list(shape)) for shape in self.shapes)
        return f"Each of {counted(self.windows, 'window')} of {source} gives an array of {sizes}."

    def as_json(self) -> dict[str, Any]:
        return {"outputs": self.shapes}
