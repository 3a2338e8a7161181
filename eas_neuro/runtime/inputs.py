"""Opening what a model runs on: a recording, a split, or for an imported network an array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from eas_neuro.bundle import Model
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, Recording, Split, open_source
from eas_neuro.events.tensors import Tensors
from eas_neuro.runtime.windows import as_windows

Data = Recording | Split | Tensors
# What Python's calls take as events. None stands for the model's sample.
Events = Data | np.ndarray | str | PathLike | None
# Wraps the windows of a run, given how many they are, to show its progress.
Track = Callable[[Iterable[Any], int], Iterable[Any]]


def untracked(windows: Iterable[Any], total: int) -> Iterable[Any]:
    return windows


def open_data(model: Model, events: Events) -> Data:
    """Open whatever a call was given as its events.

    An array with fields holds events of the model's own sensor. Any other array is a batch of
    input, as a `Session` takes it.
    """
    if events is None:
        return model.sample.recording()
    if isinstance(events, np.ndarray) and events.dtype.names:
        _require_events(model)
        if not model.input.sensor:
            raise UserError(
                "Neither an array of events nor this model records the sensor's size. Give "
                "eas_neuro.events.Recording.from_events(name, events, (width, height))."
            )
        return Recording.from_events("an array", events, model.input.sensor)
    if hasattr(events, "__array__"):
        return as_windows(model, events)
    if isinstance(events, str | PathLike):
        return open_input(model, events)
    if not isinstance(events, Data):
        raise UserError(f"Events are a path, an array or a recording, not {type(events).__name__}.")
    return events


def open_input(model: Model, path: str | PathLike[str], **reading: Any) -> Data:
    """Open a recording or a split with `open_source`'s options, or a .npy batch of input."""
    if model.provenance.own_axes and (array := _array(model, Path(path))) is not None:
        try:
            windows = as_windows(model, array).windows
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        return Tensors(Path(path).name, windows, [Path(path)])
    _require_events(model)
    return open_source(path, **reading, settings=model.input)


def shared_frames(
    models: Sequence[Model], data: Data, every_ms: float
) -> tuple[list[Iterator[Frame]], int]:
    """Each model's frames of the same windows, and their number."""
    frames, counts = zip(*(x.task.frames(data, x.input, every_ms) for x in models), strict=True)
    if len(set(counts)) > 1:  # A file may be one sample to one classifier, and long to another.
        frames = tuple(data.frames(model.input, every_ms) for model in models)
        counts = tuple(data.frame_count(model.input, every_ms) for model in models)
    if len(set(counts)) > 1:
        raise UserError(f"The two models cannot take the same windows of {data.name}.")
    return list(frames), counts[0]


def _require_events(model: Model) -> None:
    if not model.takes_events:
        axes, shape = model.graph.input.edge.source_axes, list(model.graph.input.shape)
        raise UserError(
            f"{model.checkpoint_name} takes windows of {shape}, and events have two polarities "
            f"in rows and columns. Give it a .npy file of [{', '.join(axes)}]."
        )


def _array(model: Model, path: Path) -> np.ndarray | None:
    """Load a .npy batch of input. Give None for any other file, such as a table of events."""
    if path.suffix.lower() != ".npy" or not path.is_file():
        return None
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        return None
    is_table = array.dtype.names or (array.ndim <= 2 and model.takes_events)
    return None if is_table else array
