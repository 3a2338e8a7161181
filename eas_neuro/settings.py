"""Settings as users give them: flat `KEY=VALUE` names, each with the source that stated it.

A model is described by three groups of settings: its input specification, its task and its own
configuration. This module merges flat values from several sources, and builds a group from them.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from eas_neuro.errors import UserError, explain, unknown
from eas_neuro.limits import MAX_STEPS

Values = Mapping[str, Any]
Layers = Mapping[str, Values]
"""Settings by the name of their source, such as "--set". An earlier source overrules a later."""

ASSUMED = "assumed"
"""The source of a setting that changes results, and that nothing stated."""
DEFAULT = "default"
"""The source of a setting that need not be stated, or that is newer than the file."""
MODEL_PRESET = "model_preset"
"""Among a checkpoint's overrides, it names the published recipe that gives unrecorded settings."""
PRESET_SOURCE = "--model-preset"

_ALIASES = {"test_size": "input_size"}
_WORDS = {"true": True, "false": False, "none": None}


def split_list(value: Any) -> Any:
    """Read `a,b` as a list. Any other value is left as it is."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def size_reader(order: str) -> BeforeValidator:
    """Reads two sides as people type them, such as 256x320. `order` names them, for the error."""

    def read(value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        sides = re.split(r"\s*[x\u00d7,\s]\s*", str(value).strip("()[] "))
        if len(sides) > 2:
            raise ValueError(f"give it as {order}")
        return sides[0], sides[-1]

    return BeforeValidator(read)


def word_reader(*words: str) -> BeforeValidator:
    """Reads these of the words true, false and none as Python's values."""
    return BeforeValidator(lambda value: _WORDS[value] if value in words else value)


CommaSeparated = BeforeValidator(split_list)
OrNone = word_reader("none")
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]


class SettingGroup(BaseModel):
    """Settings that are checked together. Letter case matters only in names and free text."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _lower_case(cls, values: dict[str, Any]) -> dict[str, Any]:
        fields = cls.model_fields.items()
        text = {"class_names", *(name for name, field in fields if field.annotation is str)}
        return {
            name: value.lower() if isinstance(value, str) and name not in text else value
            for name, value in values.items()
        }


Group = TypeVar("Group", bound=SettingGroup)


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Split `KEY=VALUE` arguments."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not '{assignment}'.")
        values[key.strip()] = value.strip()
    return values


def canonical(values: Values, names: Iterable[str]) -> dict[str, Any]:
    """Spell each key as `names` does, and refuse a key that is not among them."""
    names = list(names)
    spelling = {name.lower(): name for name in names} | _ALIASES
    for key in values:
        if key.lower() not in spelling:
            raise unknown("setting", key, names)
    return {spelling[key.lower()]: value for key, value in values.items()}


def merge(layers: Layers, names: Iterable[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Give each stated setting's value, and the source that it came from."""
    values, sources, names = dict[str, Any](), dict[str, str](), list(names)
    for source, layer in reversed(list(layers.items())):
        for key, value in canonical(layer, names).items():
            values[key], sources[key] = value, source
    return values, sources


def build(group: type[Group], values: Values, sources: Mapping[str, str]) -> Group:
    """Make a group from those of the flat `values` that belong to it.

    Raises:
        UserError: A value is wrong. The message names the setting, and its source.
    """
    try:
        return group(**{name: values[name] for name in group.model_fields if name in values})
    except ValidationError as error:
        source = sources.get(str(next(iter(error.errors()[0]["loc"]), "")))
        raise UserError(explain(error) + f" It came from {source}." * bool(source)) from error


def display(value: Any) -> str:
    """A setting's value as `--set` takes it."""
    if isinstance(value, tuple):
        is_size = len(value) == 2 and isinstance(value[0], int)
        return ("x" if is_size else ",").join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def as_assignments(values: Values) -> str:
    return " ".join(f"{name}={display(value)}" for name, value in values.items())
