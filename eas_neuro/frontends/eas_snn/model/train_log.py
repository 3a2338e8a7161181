"""The table of settings in the authors' train_log.txt."""

import re
from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.settings import Settings

_HEADING = "exp value:"
_ROW = re.compile(r"^\s*│\s*(\w+)\s*│\s*(.*?)\s*│\s*$", re.MULTILINE)


def beside(checkpoint: Path) -> Path:
    return checkpoint.parent / "train_log.txt"


def read_settings(path: Path) -> dict[str, str]:
    """The settings of the log's last table, as `--set` would give them."""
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
    return {key: value for key, value in values.items() if key in Settings.model_fields}
