"""The table of settings in the authors' train_log.txt."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from eas_neuro.errors import UserError
from eas_neuro.files import real_path

NAME = "train_log.txt"
_HEADING = "exp value:"
_ROW = re.compile(r"^\s*│\s*(\w+)\s*│\s*(.*?)\s*│\s*$", re.MULTILINE)


def beside(checkpoint: Path) -> Path:
    """Where a checkpoint's log is: beside the file that a link leads to, or else the link."""
    original = real_path(checkpoint).parent / NAME
    return original if checkpoint.is_symlink() and original.is_file() else checkpoint.parent / NAME


def read_settings(path: Path, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the log's last table has, with its `split` and `spike_fn`."""
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    _, heading, rest = text.rpartition(_HEADING)
    table, last_rule, _ = rest.partition("╘")
    if not (heading and last_rule):
        raise UserError(
            f"{path} has no whole table of settings, in UTF-8, after '{_HEADING}'. "
            "Restore it, or move it away and give the settings with --set."
        )
    values = {key: value.strip("'") for key, value in _ROW.findall(table)}
    if "test_size" in values:  # The authors score at this size, whatever they trained at.
        values["input_size"] = values["test_size"]
    # The authors' code only looks for these words, and takes any name of a norm for batch norm.
    if "full_spike" in (use_spike := values.get("use_spike", "")):
        values["use_spike"] = "full_spike_v2" if "v2" in use_spike else "full_spike"
    for key in values.keys() & {"norm", "split"}:
        values[key] = values[key] not in ("None", "False")
    known = {*names, "split", "spike_fn"}
    return {key: value for key, value in values.items() if key in known}
