"""Each recording's boxes on disk, so that a run that was stopped can resume."""

import hashlib
import logging
import os
import warnings
from contextlib import suppress
from pathlib import Path

import eas_neuro
from eas_neuro.evaluation.windows import Detections
from eas_neuro.events import LabelledRecording, Split
from eas_neuro.runtime.models import Model

log = logging.getLogger(__name__)

MAX_BYTES = 2**30


def default_folder() -> Path:
    """In the user's cache, since a data set's own folder is often read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eas-neuro" / "boxes"


def _code_hash() -> str:
    """Tells one state of this package from another, even under one version number."""
    sources = sorted(Path(eas_neuro.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _entry(key: str, detections: Detections | None = None) -> Detections | None:
    """What joblib memoizes, by its key alone. The work is done elsewhere, in batches."""
    return detections


class ResultCache:
    """An entry for each recording, under all that its boxes and labels depend on.

    A cache that cannot be read or written costs time, and never stops a run.
    """

    def __init__(self, folder: Path, model: Model, backend: str, split: Split) -> None:
        import joblib

        settings = model.settings.model_dump_json()
        data = (split.sensor, split.paper_set, split.class_names, split.options)
        run = (_code_hash(), model.fingerprint, settings, backend, *data)
        # Made now, so that a file that changes during the run does not get its old boxes.
        self._keys = {each.name: repr((run, _identity(each))) for each in split.recordings}
        # A folder of its own, since joblib prunes it, and private, since its entries are pickles.
        self._folder = folder / "eas-neuro-results"
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._memory = joblib.Memory(self._folder, verbose=0)
            self._entries = self._memory.cache(_entry, ignore=["detections"])
        except OSError:
            self._give_up()

    def load(self, recording: str) -> Detections | None:
        key = self._keys[recording]
        with suppress(Exception):  # Unpickling a damaged entry can raise anything.
            if self._entries and self._entries.check_call_in_cache(key):
                return self._entries.call_and_shelve(key).get()
        return None

    def save(self, detections: Detections) -> None:
        if not self._entries:
            return
        key = self._keys[detections.recording]
        with suppress(OSError), warnings.catch_warnings():
            # joblib reports a failed write in its own words, once for every entry.
            warnings.simplefilter("ignore")
            self._entries.call(key, detections)
            if self._entries.check_call_in_cache(key):
                return
        self._give_up()

    def prune(self) -> None:
        """Drop the least recently used entries, until the rest fit in MAX_BYTES."""
        if self._entries:
            self._memory.reduce_size(MAX_BYTES)

    def _give_up(self) -> None:
        self._entries = None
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
