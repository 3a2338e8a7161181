"""Finding and checking the TOML presets in models/, export/ and hardware/."""

from pathlib import Path
from typing import TypeVar

import tomli
from pydantic import BaseModel, ValidationError

from eas_neuro.errors import UserError, explain, unknown

Schema = TypeVar("Schema", bound=BaseModel)

_PACKAGE = Path(__file__).parent
# A wheel carries the three folders inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "_presets" if (_PACKAGE / "_presets").is_dir() else _PACKAGE.parent


def names(folder: str) -> list[str]:
    return sorted(path.stem for path in (ROOT / folder).glob("*.toml"))


def load(folder: str, name: str, schema: type[Schema], kind: str) -> Schema:
    """Read the preset `name` from `folder`, or the user's own file if `name` ends in .toml."""
    if name.lower().endswith(".toml"):
        path = Path(name)
    elif name.lower() in names(folder):
        path = ROOT / folder / f"{name.lower()}.toml"
    else:
        raise unknown(kind, name, names(folder))
    try:
        return schema.model_validate(tomli.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}.") from error
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from error
