"""The errors a user can act on."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(Exception):
    """A problem with the user's input or setup. The command line prints it and exits with 2."""


class BackendError(UserError):
    """A backend is missing, or stopped during a run."""


class GraphError(UserError):
    """A network that cannot be converted, or run exactly."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among the known ones, with the likeliest of them."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return UserError(f"There is no {kind} '{name}'. Did you mean '{by_lower_case[close[0]]}'?")
    choices = ", ".join(sorted(by_lower_case.values()))
    return UserError(f"There is no {kind} '{name}'. Choose from: {choices}.")


def explain(error: "ValidationError") -> str:
    """Pydantic's first complaint, as one sentence that names the field."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    if not first["loc"]:
        return f"{reason}."
    field = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return f"{field} is missing."
    return f"{field} cannot be {first['input']!r:.60}: {reason[0].lower()}{reason[1:]}."
