"""Hand-written neurons, whose equations the user states and the check then proves or refutes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal, get_args

from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.errors import UserError
from eas_neuro.frontends.pytorch.adapters.base import (
    NeuronAdapter,
    NeuronResults,
    firing,
    integrator,
    tensors_in,
)
from eas_neuro.frontends.pytorch.profiling.isolation import required_arguments
from eas_neuro.frontends.pytorch.tape import BATCH

Reset = Literal["hard", "soft", "delayed"]
_RESET_METHODS = ("reset", "reset_state", "reset_states", "reset_mem")


@dataclass(frozen=True)
class StatedLIF:
    """States what a hand-written class of neurons computes, for `export`. It is `eas_neuro.LIF`.

    At each step, for an input x, and starting from zero:

        i = current_decay * i + gain * x
        v = decay * v + i
        spike = v > threshold if strict else v >= threshold

    Args:
        decay: The share of the potential that a step keeps, from 0 to 1. IF neurons have 1.
        threshold: The potential at which it fires. With `math.inf` it never does, and the module
            must return its potentials.
        reset: What a spike does to v. "hard" makes it zero, and "soft" subtracts the threshold at
            once. "delayed" subtracts it in the next step, after the decay.
        strict: Whether a potential that equals the threshold does not fire.
        gain: The factor on the input, such as 1 / tau.
        current_decay: The share of the synaptic current that a step keeps, for CUBA neurons.

    Raises:
        UserError: A value is outside its range.
    """

    decay: float
    threshold: float = 1.0
    reset: Reset = "hard"
    strict: bool = False
    _: KW_ONLY
    gain: float = 1.0
    current_decay: float = 0.0

    def __post_init__(self) -> None:
        for name, least, most in (
            ("decay", 0, 1),
            ("current_decay", 0, 1),
            ("threshold", 1e-30, math.inf),
            ("gain", 1e-30, 1e30),
        ):
            value = getattr(self, name)
            number = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
            if not (isinstance(number, Real) and least <= float(number) <= most):
                wanted = "from 0 to 1" if most == 1 else "above 0"
                raise UserError(f"LIF's {name} must be one number {wanted}, not {value!r}.")
            object.__setattr__(self, name, float(number))
        if self.reset not in get_args(Reset):
            raise UserError(
                f'LIF\'s reset must be "hard", "soft" or "delayed", not {self.reset!r}.'
            )


LIF = StatedLIF
Statements = Mapping[type | str, StatedLIF | Callable[[Any], StatedLIF]]
"""For a class or a module's name: its equations, or a function that reads them from the module."""


class StatedAdapter(NeuronAdapter):
    """A module that takes a whole window or one step, and returns its spikes before any state.

    Attributes:
        library: The adapter of the library's class that the module is built on, if it is.
    """

    one_step = None
    restarts = True
    takes = "[T, N, ...], [N, T, ...], or one step of [N, ...] in each call"
    library: NeuronAdapter | None = None

    def __init__(self, module: nn.Module, stated: StatedLIF) -> None:
        super().__init__(module)
        self.stated, self.is_custom = stated, True

    def rest(self) -> None:
        if self.library:
            return self.library.rest()
        for reset in (getattr(self.module, name, None) for name in _RESET_METHODS):
            if callable(reset) and not required_arguments(reset):
                reset()

    def merged_steps(self, rows: int) -> int | None:
        return self.library.merged_steps(rows) if self.library else None

    def equations(self) -> op.Neuron:
        x = self.stated
        base = integrator(x.decay, x.gain, x.current_decay)
        return (
            base if x.threshold == math.inf else firing(base, x.threshold, x.reset, bool(x.strict))
        )

    def by_step(self, x: Tensor) -> Tensor:
        if self.library:
            return self.library.by_step(x)
        if not x.ndim % 2:
            return x[None]
        # If the batch is not second, it can only be first. The probe tests either reading.
        return x if x.shape[1:2] in ((), (BATCH,)) else x.transpose(0, 1)

    def results(self, returned: Any) -> NeuronResults:
        tensors = list(tensors_in(returned))
        if self.stated.threshold == math.inf:
            return NeuronResults(None, tuple(map(self.by_step, tensors[:1])))
        return NeuronResults(next(iter(tensors), None))


def stated_adapters(module: nn.Module, stated: Statements) -> dict[str, Any]:
    """Give an adapter for each module that a statement names, or whose class it names."""
    if not isinstance(stated, Mapping):
        raise UserError("neurons must be a dict, such as {MyLIF: eas_neuro.LIF(decay=0.5)}.")
    found, used = {}, set()
    for name, part in module.named_modules():
        keys = [key for key in (name, *type(part).__mro__) if key in stated]
        if not keys:
            continue
        used.update(keys)
        given = stated[keys[0]]
        equations = given(part) if callable(given) and not isinstance(given, type) else given
        if not isinstance(equations, StatedLIF):
            raise UserError(f"neurons must give {name} an eas_neuro.LIF(...), not {equations!r}.")
        found[name] = StatedAdapter(part, equations)
    for key in (key for key in stated if key not in used):
        raise UserError(
            f"neurons names {getattr(key, '__name__', key)!r:.60}, which is neither the class nor "
            f"the name of a module in {type(module).__name__}."
        )
    return found
