"""Finding a data set's train, val and test folders, under the names that people give them."""

import re
from os import PathLike
from pathlib import Path

from eas_neuro.errors import UserError
from eas_neuro.events.formats import is_recording

_NAMES = {"train": "train(ing)?", "val": "val(id(ation|ate)?)?", "test": "test(ing)?"}
# Words end at anything but a letter, and at a capital: n-cars_train, train2017, ibmGestureTrain.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def find_splits(data: str | PathLike[str]) -> dict[str, Path]:
    """Find the splits of a data set by their folders' names. No recording is opened.

    A name counts if one of its words is train, training, val, valid, validation, test or testing,
    in any case: `Train`, `n-cars_test` and `val2017` all do.

    Args:
        data: The data set's folder.

    Returns:
        The folders that exist, under the keys "train", "val" and "test", in that order. It is empty
        if `data` is a file or has no such folders.

    Raises:
        UserError: If two folders could be the same split, or one folder could be two.
    """
    named = named_splits(Path(data))
    for path, splits in named.items():
        if len(splits) > 1:
            raise UserError(f"{path} could be the {' or the '.join(splits)} split. Rename it.")
    found = {split: [path for path in named if split in named[path]] for split in _NAMES}
    for split, paths in found.items():
        if len(paths) > 1:
            raise UserError(
                f"{paths[0]} and {paths[1].name} could both be the {split} split. Rename one, "
                "merge them, or move one away."
            )
    return {split: paths[0] for split, paths in found.items() if paths}


def named_splits(data: Path) -> dict[Path, list[str]]:
    """The folders in `data` that are named like splits, and the splits that each could be."""
    named = {path: _splits_in(path.name) for path in subfolders(data)}
    return {path: splits for path, splits in named.items() if splits}


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder, in natural order, but for ROS 2 bags."""
    found = (path for path in visible(folder) if path.is_dir() and not is_recording(path))
    return sorted(found, key=lambda path: natural_order(path.name))


def visible(folder: Path) -> list[Path]:
    """What a folder holds, without the hidden files and the litter that macOS leaves."""
    return sorted(path for path in folder.glob("[!.]*") if path.name != "__MACOSX")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A key that sorts numbers by their value, so that class2 comes before class10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _splits_in(name: str) -> list[str]:
    words = [word.lower() for word in _WORD.findall(name.replace("trainval", "train_val"))]
    return [
        split
        for split, pattern in _NAMES.items()
        if any(re.fullmatch(f"{pattern}(set|data)?", word) for word in words)
    ]
