"""The files of one run. No run writes over another's."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from eas_neuro.errors import UserError
from eas_neuro.files import replacing
from eas_neuro.models import storage
from eas_neuro.training import fingerprint as fingerprints
from eas_neuro.training.fingerprint import BUDGET_KEY, OlderDesign, difference

BEST, LATEST, CURVE = "best_ckpt.pth", "latest_ckpt.pth", "curve.csv"
RESUME_KEY, FINGERPRINT_KEY = "training", "identity"
CURVE_COLUMNS = ("step", "seconds", "lr", "loss", "map", "map50", "accuracy")


@contextmanager
def claim(folder: Path, fingerprint: Mapping[str, Any]) -> Iterator[dict[str, Any] | None]:
    """Lock the folder, and yield what an earlier start of the same run saved there."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. A run needs a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(f"Another run is training in {folder}. Choose another folder.") from error
    try:
        yield _saved(folder, fingerprint)
    finally:
        lock.release()


def refuse_foreign(folder: Path, *outputs: str) -> None:
    """Refuse a folder that has a run's files, or these `outputs`, and no run that can resume."""
    present = [name for name in (BEST, LATEST, CURVE, *outputs) if (folder / name).exists()]
    if present and not isinstance(_entry(folder / LATEST, RESUME_KEY), dict):
        raise UserError(
            f"{folder} already holds another run's {present[0]}. Choose another folder."
        )


def older_design(folder: Path) -> OlderDesign | None:
    """The design of the run in this folder, if a release with other defaults started it."""
    saved = _entry(folder / LATEST, RESUME_KEY)
    return fingerprints.older_design(saved[FINGERPRINT_KEY]) if isinstance(saved, dict) else None


def write_curve(folder: Path, rows: Sequence[Mapping[str, float]]) -> None:
    """Write the learning curve. A row has scores only if it was validated."""
    with replacing(folder / CURVE) as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, CURVE_COLUMNS)
        writer.writeheader()
        writer.writerows({key: f"{value:.8g}" for key, value in row.items()} for row in rows)


def _saved(folder: Path, fingerprint: Mapping[str, Any]) -> dict[str, Any] | None:
    refuse_foreign(folder)
    if not (folder / LATEST).exists():
        return None
    saved = _entry(folder / LATEST, RESUME_KEY)
    if cause := difference(saved[FINGERPRINT_KEY], fingerprint):
        hint = f", with --init {folder / BEST} if you want to build on that run"
        is_student = fingerprint.get(BUDGET_KEY)  # `optimize` has no --init.
        raise UserError(
            f"{folder} holds another run: {cause}. "
            f"Choose another folder{'' if is_student else hint}."
        )
    # From the file itself, since a kill may have come between writing the two.
    return saved | {"best_score": _entry(folder / BEST, "best_ap")}


def _entry(path: Path, key: str) -> Any:
    contents = storage.unpack(storage.read_bytes(path), path) if path.exists() else None
    return contents.get(key) if isinstance(contents, dict) else None
