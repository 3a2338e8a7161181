"""Each recording's predictions on disk, so that a run that was stopped can resume."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

import eas_neuro
from eas_neuro.bundle import Model
from eas_neuro.errors import UserError
from eas_neuro.events import LabelledRecording, Split
from eas_neuro.events.formats.npy import load_array
from eas_neuro.files import replacing
from eas_neuro.tasks.results import RecordingResults

log = logging.getLogger(__name__)

MAX_BYTES = 2**30
_ARRAYS = ("times", "labels", "predictions")


def default_folder() -> Path:
    """Where results are kept: the user's cache, since a data set is often read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eas-neuro" / "boxes"


def _code_hash() -> str:
    """Hash this package's source, which can change under one version number."""
    sources = sorted(Path(eas_neuro.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class ResultCache:
    """Stores each recording's results, under a hash of everything that they depend on.

    A cache that cannot be read or written costs time, and never stops a run.
    """

    def __init__(self, folder: Path, model: Model, backend: str, split: Split) -> None:
        settings = repr(model.task)
        data = (split.sensor, split.paper_set, split.class_names, split.options)
        run = (_code_hash(), model.fingerprint, settings, backend, *data)
        # A folder of its own, since it is pruned.
        self._folder, self._writable = folder / "eas-neuro-results", True
        # Named now, so that a file that changes during the run does not get its old boxes.
        keys = {each.name: repr((run, _identity(each))).encode() for each in split.recordings}
        self._paths = {
            name: self._folder / f"{hashlib.sha256(key).hexdigest()}.npz"
            for name, key in keys.items()
        }

    def load(self, recording: str) -> RecordingResults | None:
        path, found = self._paths[recording], None
        with suppress(UserError, OSError):
            found = RecordingResults(recording, *(load_array(path, name) for name in _ARRAYS))
            os.utime(path)
        return found

    def save(self, detections: RecordingResults) -> None:
        if not self._writable:
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._paths[detections.recording]) as draft:
                np.savez(draft, **{name: getattr(detections, name) for name in _ARRAYS})
        except (UserError, OSError):
            self._give_up()

    def prune(self) -> None:
        """Drop the least recently used entries, until the rest fit in MAX_BYTES."""
        with suppress(OSError):  # Another run may be pruning too.
            states = [(path.stat(), path) for path in self._folder.glob("*.npz")]
            kept = 0
            for state, path in sorted(states, key=lambda each: -each[0].st_mtime_ns):
                if (kept := kept + state.st_size) > MAX_BYTES:
                    path.unlink()

    def _give_up(self) -> None:
        self._writable = False
        log.warning(
            f"Cannot write to {self._folder}, so this run cannot be resumed. --keep chooses "
            "another folder."
        )


def _identity(recording: LabelledRecording) -> tuple:
    # The change time catches a copy that keeps its size and its modification time.
    states = [(path.resolve(), path.stat()) for path in recording.files]
    files = [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in states]
    # Whether its label times are joined also depends on the split's other files.
    return recording.name, len(recording), files
