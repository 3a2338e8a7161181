"""What stands between a module and the chip, and the refusal that lists all of it."""

from collections.abc import Iterable
from typing import NamedTuple

from eas_neuro.errors import GraphError

UNKNOWN_OP = "which is not supported"
_SUPPORTED = (
    "Up to the last spike, the supported ops are conv2d, linear, batch norm, 2-D pooling, nearest "
    "upsampling, zero padding, flattening, concatenation, addition, scaling by constants, and sums "
    "and means over time."
)


class Unsupported(Exception):
    """Something that a layer does cannot be converted. Each argument continues "it ..."."""


class Misarranged(Unsupported):
    """A tensor's entries are not arranged as an op needs. An earlier obstacle can cause that."""


class Untraceable(Exception):
    """An op reads a tensor of which an earlier obstacle has left nothing known."""


class Obstacle(NamedTuple):
    """One thing that one layer does, and that cannot be converted.

    Attributes:
        layer: The layer's name, with its class or its kind in brackets.
        fault: What it does, as words that continue "it ...". Layers with the same fault are listed
            together.
        consequence: Whether it may only follow from another obstacle.
    """

    layer: str
    fault: str
    consequence: bool = False


def describe(module: str, obstacles: Iterable[Obstacle]) -> str:
    """List each kind of obstacle with its layers."""
    found, kinds = list(dict.fromkeys(obstacles)), dict[str, list[str]]()
    for layer, fault, _ in [x for x in found if not x.consequence] or found:
        kinds.setdefault(fault, []).append(layer)
    (fault, layers), *others = kinds.items()
    known = [_SUPPORTED] * any(fault.endswith(UNKNOWN_OP) for fault in kinds)
    if not (others or layers[1:]):
        return " ".join([f"{layers[0]} cannot be converted: it {fault}.", *known])
    lines = [f"{module} cannot be converted. This is all that was found in the way:"]
    for number, (fault, layers) in enumerate(kinds.items(), 1):
        subject = f"Each of {len(layers)} layers" if layers[1:] else "One layer"
        lines += [f"{number}. {subject} {fault}.", f"   {_listed(layers)}"]
    return "\n".join([*lines, *known])


def refusal(reason: str, profiling: str) -> GraphError:
    """Build the error of a module that runs but cannot be converted, with the ways forward.

    Args:
        reason: Why it cannot.
        profiling: How to profile this module, as an instruction.
    """
    return GraphError(
        f"{reason}\nFor its operations and energy, with no conversion, {profiling}.\n"
        "For a network that fits the chip, train one on your labelled data with "
        "`eas-neuro optimize DATA -o run`."
    )


def _listed(layers: list[str]) -> str:
    """Name the layers, and give a kind that they all share only once."""
    names, brackets, kinds = zip(*(layer.partition(" (") for layer in layers), strict=True)
    if layers[1:] and len(set(kinds)) == 1 and all(brackets):
        return f"{', '.join(names)} (all {kinds[0]}"
    return ", ".join(layers)
