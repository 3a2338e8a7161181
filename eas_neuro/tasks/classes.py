"""What detection and classification share: named classes, and matching them to a data set's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from eas_neuro.errors import UserError
from eas_neuro.events import Split
from eas_neuro.limits import MAX_CLASSES
from eas_neuro.settings import CommaSeparated
from eas_neuro.tasks.base import Scored, Task


class TaskWithClasses(Task):
    """A task whose labels and predictions have the fields `class_id` and `class_confidence`."""

    num_classes: int = Field(2, ge=1, le=MAX_CLASSES)
    class_names: Annotated[tuple[str, ...], CommaSeparated] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each class: its own, or else its number."""
        return self.class_names or tuple(map(str, range(self.num_classes)))

    @property
    def counted_classes(self) -> str:
        return f"{self.num_classes:,} class{'es' * (self.num_classes > 1)}"

    def match_classes(self, split: Split) -> tuple[Sequence[str], NDArray]:
        ours, theirs = self.labels, split.class_names
        if len(theirs) > len(ours):
            raise UserError(f"{split.name} has {len(theirs)} classes, and the model {len(ours)}.")
        if self._matches_by_number(split):
            named = unnamed(ours) and len(theirs) == len(ours)
            return theirs if named else ours, np.arange(len(theirs))
        numbers = class_numbers(theirs, ours)
        if missing := [name for name, number in zip(theirs, numbers, strict=True) if number < 0]:
            raise UserError(
                f"{split.name} has the class '{missing[0]}', and the model's are "
                f"{', '.join(ours):.200}. If only the names differ, give --set class_names=A,B,..."
            )
        return ours, numbers

    def check_split(self, split: Split, protocol: str | None = None) -> None:
        self.match_classes(split)

    def _matches_by_number(self, split: Split) -> bool:
        return unnamed(self.labels) or unnamed(split.class_names)

    @model_validator(mode="after")
    def _check_names(self) -> "TaskWithClasses":
        names = self.class_names
        if names and len(names) != self.num_classes:
            raise ValueError(f"class_names has {len(names)} names for {self.num_classes} classes")
        if "" in names or len(set(names)) < len(names):
            raise ValueError("class_names has an empty or a repeated name")
        return self


def class_numbers(names: Sequence[str], among: Sequence[str]) -> NDArray:
    """The place of each name in `among`, or -1.

    Letter case is ignored, unless it is all that tells two classes apart, as with "A" and "a".
    """
    case_matters = any(len(set(map(str.casefold, x))) < len(x) for x in (names, among))
    key = str if case_matters else str.casefold
    numbers = {key(name): number for number, name in enumerate(among)}
    return np.array([numbers.get(key(name), -1) for name in names], np.intp)


def renumbered(labels: NDArray, class_ids: NDArray) -> NDArray:
    """A copy of some records, in which class i has the number `class_ids[i]`."""
    labels = labels.copy()
    labels["class_id"] = class_ids[labels["class_id"]]
    return labels


def renumbered_windows(windows: Iterable[Scored], class_ids: NDArray) -> Iterator[Scored]:
    if np.array_equal(class_ids, np.arange(len(class_ids))):
        return iter(windows)
    return ((renumbered(labels, class_ids), predictions) for labels, predictions in windows)


def unnamed(names: Sequence[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names))
