"""Telling the paper's data sets from a user's own in the same layout."""

import logging
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events.arrays import CALTECH_SENSOR, GEN1_SENSOR, GEN4_SENSOR, Sensor
from eas_neuro.events.datasets.classes import (
    CLASS_NAMES,
    CLASSES_FILE,
    find_classes_file,
    read_class_names,
)

log = logging.getLogger(__name__)

# Those of a model's settings that are known. Before training, the data decides the rest.
Stated = Mapping[str, Any]


@dataclass(frozen=True)
class PublishedSet:
    """One of the data sets that the EAS-SNN paper uses.

    Its files have `labelled_classes` classes. The paper scores only the first few, `class_names`.
    """

    name: str
    data_name: str
    labelled_classes: int
    sensor: Sensor

    @property
    def class_names(self) -> tuple[str, ...]:
        return CLASS_NAMES[self.data_name]

    def suits(self, model: Stated) -> bool:
        """Whether nothing known of a model says that it is for another data set."""
        names = {name.casefold() for name in model.get("class_names", ())}
        return (
            model.get("data_name", self.data_name) == self.data_name
            and model.get("num_classes", len(self.class_names)) == len(self.class_names)
            and names <= set(self.class_names)
        )


GEN1 = PublishedSet("Gen1", "gen1", 2, GEN1_SENSOR)
GEN4 = PublishedSet("1Mpx", "gen4", 7, GEN4_SENSOR)
CALTECH = PublishedSet("N-Caltech101", "n-caltech", 100, CALTECH_SENSOR)
_SETS = GEN1, GEN4, CALTECH


def suited_sets(model: Stated) -> tuple[str, ...]:
    """The `data_name` of each published set that a model with these settings may be for."""
    return tuple(each.data_name for each in _SETS if each.suits(model))


def published_sensor(model: Stated) -> Sensor | None:
    """The sensor of the published set whose name and number of classes the model has."""
    key = model["data_name"], model.get("num_classes")
    return next((x.sensor for x in _SETS if (x.data_name, len(x.class_names)) == key), None)


class Identity(NamedTuple):
    """Which data set a split belongs to.

    Attributes:
        class_names: The name of each class.
        published: The published set that it is read as, which the model must suit too.
        resembles: The published set that its files alone look like.
        index_files: The lists of classes or recordings that were read.
    """

    class_names: tuple[str, ...]
    published: PublishedSet | None = None
    resembles: PublishedSet | None = None
    index_files: tuple[Path, ...] = ()


def identify(
    folder: Path,
    same_size: PublishedSet | None,
    labels: Mapping[Path, NDArray],
    suited: Container[str],
) -> Identity:
    """Name a split's classes, and decide whether it is a published set.

    `same_size` is the published set with its layout and sensor, if there is one. `suited` holds the
    `data_name` of each set that the model may be for.
    """
    if not any(map(len, labels.values())):
        raise UserError(f"The label files in {folder} are all empty.")
    highest = max(labels, key=lambda path: labels[path]["class_id"].max(initial=0))
    count = int(labels[highest]["class_id"].max(initial=0)) + 1
    if classes_file := find_classes_file(folder):
        names = read_class_names(classes_file)
        if count > len(names):
            raise UserError(
                f"{highest} has class {count - 1}, but {classes_file} names {len(names)}."
            )
        return Identity(names, index_files=(classes_file,))

    numbers = tuple(map(str, range(count)))
    if not same_size or count > same_size.labelled_classes:
        return Identity(numbers)
    if same_size.data_name in suited:
        return Identity(same_size.class_names, same_size, same_size)
    log.info(
        f"{folder.name} is taken as your own data set, since {same_size.name} needs a model with "
        f"data_name={same_size.data_name} and the classes {','.join(same_size.class_names)}. "
        f"--set states those, and a {CLASSES_FILE} names your own."
    )
    return Identity(numbers, resembles=same_size)
