"""Each recording's boxes on disk, so that a run that was stopped can resume."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import eas_neuro
from eas_neuro.errors import UserError
from eas_neuro.evaluation.windows import Window
from eas_neuro.events import LabelledRecording, Split
from eas_neuro.events.formats.npy import load_array
from eas_neuro.files import replacing
from eas_neuro.runtime.models import Model

log = logging.getLogger(__name__)


def default_folder() -> Path:
    """In the user's cache, since a data set's own folder is often read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eas-neuro" / "boxes"


def _code_hash() -> str:
    """Tells one state of this package from another, even under one version number."""
    sources = sorted(Path(eas_neuro.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class KeptResults:
    """A file for each recording, named by a hash of all that its boxes and labels depend on."""

    def __init__(self, folder: Path, model: Model, backend: str, split: Split) -> None:
        self._folder, self._writable = folder, True
        settings = model.settings.model_dump_json()
        data = (split.sensor, split.paper_set, split.class_names)
        self._run = (_code_hash(), model.fingerprint, settings, backend, *data)
        # Named now, so that a file that changes during the run does not get its old boxes.
        self._paths = {recording.name: self._path(recording) for recording in split.recordings}

    def load(self, recording: str) -> list[Window] | None:
        names = ("times", "labels", "label_ends", "boxes", "box_ends")
        try:
            times, labels, label_ends, boxes, box_ends = (
                load_array(self._paths[recording], name) for name in names
            )
        except (OSError, UserError):
            return None
        parts = (times.tolist(), np.split(labels, label_ends[:-1]), np.split(boxes, box_ends[:-1]))
        return [Window(recording, *window) for window in zip(*parts, strict=True)]

    def save(self, windows: Sequence[Window]) -> None:
        if not self._writable:
            return
        names, times, labels, boxes = zip(*windows, strict=True)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._paths[names[0]]) as draft:
                np.savez(
                    draft,
                    times=times,
                    labels=np.concatenate(labels),
                    label_ends=np.cumsum([len(each) for each in labels]),
                    boxes=np.concatenate(boxes),
                    box_ends=np.cumsum([len(each) for each in boxes]),
                )
        except (OSError, UserError) as error:
            self._writable = False
            log.warning(f"This run cannot be resumed; --keep chooses another folder. {error}")

    def _path(self, recording: LabelledRecording) -> Path:
        # The change time catches a copy that keeps its size and its modification time.
        states = [(path.resolve(), path.stat()) for path in recording.files]
        files = [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in states]
        identity = repr((self._run, recording.name, files)).encode()
        return self._folder / f"{hashlib.sha256(identity).hexdigest()}.npz"
