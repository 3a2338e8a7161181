"""The two checks of a model: whether it fits a board, and whether a backend runs it exactly."""

from collections.abc import Iterable
from itertools import dropwhile, islice
from os import PathLike
from pathlib import Path

from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.api import verification
from eas_neuro.api.verification import Verification
from eas_neuro.bundle import Model
from eas_neuro.errors import UserError
from eas_neuro.runtime.inputs import Events, Track, open_data, untracked
from eas_neuro.runtime.models import open_model
from eas_neuro.targets.loihi2.fit import Fit
from eas_neuro.targets.loihi2.fit import fit as fit_graph
from eas_neuro.workers import DEFAULT_THREADS

FilePath = str | PathLike[str]


def fit(model: Model | FilePath, board: FilePath = defaults.BOARD) -> Fit:
    """Estimate the cores and chips that a model needs, and check it against a board.

    Args:
        model: A bundle, or the path of a bundle or of a checkpoint.
        board: "oheo-gulch", "kapoho-point", "hala-point", or the path of a TOML file.

    Returns:
        The result, with `fits`, `cores`, `chips`, `problems` and `warnings`.

    Raises:
        UserError: The model or the board cannot be read.
    """
    return fit_graph(open_model(model).graph, str(board))


def verify(
    model: Model | FilePath,
    events: Events = None,
    backend: str = "sim",
    *,
    windows: int = 3,
    checkpoint: FilePath | None = None,
    every: float = defaults.EVERY_MS,
    threads: int | None = None,
    track: Track = untracked,
) -> Verification:
    """Check that a backend gives the same spikes as `cpu`, at every layer and step.

    Args:
        model: A bundle, or its path.
        events: A recording, a split or an array. By default, the bundle's sample.
        backend: The backend to test.
        windows: How many windows to run, from the first that holds events.
        checkpoint: The float checkpoint that the bundle was exported from, to compare with too.
        every: The milliseconds between windows.
        threads: How many CPU threads to use.
        track: Wraps the windows, given their number, to show progress.

    Returns:
        The result, with `passed`, `spikes`, `mismatches` and the `first` of them. A network that
        stays silent does not pass.

    Raises:
        UserError: The model is no bundle, the checkpoint is not its source, or the backend is not
            installed.
    """
    bundle = open_model(model)
    if not bundle.quantized:
        raise UserError("verify takes a bundle. Export this, and give it as the checkpoint too.")
    if windows < 1:
        raise UserError(f"verify needs at least one window, not {windows}.")
    source = verification.source_checkpoint(bundle, Path(checkpoint)) if checkpoint else None
    data = open_data(bundle, events)
    count = min(windows, bundle.task.frames(data, bundle.input, every)[1])

    def bins() -> Iterable[NDArray]:
        frames, _ = bundle.task.frames(data, bundle.input, every)
        frames = dropwhile(lambda frame: frame.silent, frames)
        return track((frame.bins() for frame in islice(frames, windows)), count)

    threads = DEFAULT_THREADS if threads is None else threads
    result = verification.verify(bundle.graph, bins(), backend, threads)
    result.synthetic = events is None and bundle.sample.synthetic
    result.provenance = bundle.provenance
    if source:
        result.given_float, result.chained = (
            verification.float_disagreement(bundle.graph, source.network, bins(), chained)
            for chained in (False, True)
        )
    return result
