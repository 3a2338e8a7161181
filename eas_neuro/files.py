"""Writing files so that nothing is lost."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eas_neuro.errors import UserError


def real_path(path: Path) -> Path:
    """The absolute path with every link followed.

    Before Python 3.13, Path.resolve raises a RuntimeError on a loop of links.
    """
    return Path(os.path.realpath(path))


def check_output(path: Path, *others: Path | None) -> None:
    """Refuse, before any work is done, a path that is unwritable or that is among `others`."""
    for other in filter(None, others):
        linked = path.exists() and other.exists() and path.samefile(other)
        if linked or real_path(path) == real_path(other):
            raise UserError(f"Writing {path} would replace {other}. Choose another output path.")
    if path.exists() and not path.is_file():
        raise UserError(f"Cannot write {path}: it is not a regular file.")
    folder = real_path(path).parent
    if not folder.is_dir():
        raise UserError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write {path}: its folder is not writable.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft beside `path`, with the same suffix, that replaces it once whole."""
    check_output(path)
    target = real_path(path)
    draft = target.with_name(f".{secrets.token_hex(4)}.draft{target.suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
