"""The file in which `evaluate` lists each sample's label and prediction."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.files import check_output, replacing
from eas_neuro.tasks.base import WriteEvaluation
from eas_neuro.tasks.classification.scoring import ClassificationMetrics
from eas_neuro.tasks.files import spreadsheet_text
from eas_neuro.tasks.results import RecordingResults

_COLUMNS = "sample", "label", "prediction", "class_confidence"


def sample_table_writer(
    path: Path | None, folders: Sequence[str], protected: Sequence[Path]
) -> WriteEvaluation:
    """Check the path, and give the writer. `folders` are the split's names for its classes."""
    if path is None:
        return lambda results, metrics: None
    if path.suffix.lower() not in (".csv", ".json"):
        raise UserError(f"A classifier's results are written as .csv or .json, unlike {path}.")
    check_output(path, *protected)

    def write(results: Sequence[RecordingResults], metrics: ClassificationMetrics) -> None:
        rows = [
            (
                each.recording,
                folders[each.labels["class_id"][0]],
                metrics.class_names[each.predictions["class_id"][0]],
                float(str(each.predictions["class_confidence"][0])),
            )
            for each in results
        ]
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            if path.suffix.lower() == ".json":
                json.dump([dict(zip(_COLUMNS, row, strict=True)) for row in rows], file)
            else:
                cells = ([*map(spreadsheet_text, row[:3]), row[3]] for row in rows)
                csv.writer(file).writerows([_COLUMNS, *cells])

    return write
