"""Decides how the neurons of a NIR file behave in discrete time.

NIR's equations are continuous. A file holds no time step, and says "reset to zero" and "fire above
the threshold" whatever its library does. So a file is imported only when those three are known:
from the name of its library, from explicit settings, or because eas-neuro wrote it.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import nir
import numpy as np
from numpy.typing import NDArray
from scipy.special import lambertw

from eas_neuro.errors import UserError
from eas_neuro.frontends.network_file import NetworkFile

log = logging.getLogger(__name__)

NEURON_SETTINGS = ("library", "dt", "reset", "comparison", "spikes", "norm_input")
FIRING = (nir.IF, nir.LIF, nir.CubaLIF)
NEURONS = (*FIRING, nir.I, nir.LI, nir.CubaLI)
_CURRENT_BASED = (nir.CubaLIF, nir.CubaLI)

Reset = Literal["hard", "soft", "delayed"]
_RESETS: dict[str, str] = {
    "hard": "reset to zero",
    "soft": "subtract the threshold as they fire",
    "delayed": "subtract the threshold a step after they fire",
}
# Whether each is strict. A shell would take the signs themselves for a redirection.
_COMPARISONS = {"gt": True, "ge": False, ">": True, ">=": False}
# The metadata of every file that eas-neuro has written.
_OUR_METADATA = {"T", "dt", "taps", "max_count", "block", "head", "settings"}


class Dynamics(NamedTuple):
    """One step of a layer's neurons, before they fire.

    i = current_decay * i + gain * x
    v = decay * v + i
    """

    decay: NDArray
    gain: NDArray
    current_decay: NDArray = np.zeros(1)


class Library:
    """How a library simulates the neurons that it writes. This one is NIR's own specification.

    Attributes:
        resets: The resets that it has and that convert. Its default comes first.
        strict: Whether a neuron fires only above its threshold, and not at it.
        several_spikes: Whether a neuron may by default fire several times in one step.
    """

    title = "The NIR specification's own equations"
    resets: tuple[Reset, ...] = ("hard", "soft", "delayed")
    strict = True
    several_spikes = False

    def time_step(self, nodes: Sequence[Any]) -> float | None:
        """The step at which it wrote these neurons, in the unit of their tau, if that is known."""
        return None

    def leak(self, tau: NDArray, dt: float) -> NDArray:
        """The share of a potential or a current that is lost in a step, here by forward Euler."""
        return dt / tau

    def dynamics(self, node: Any, dt: float) -> Dynamics:
        """Turn a node with a time constant into decays and a gain."""
        leak = self.leak(_tau(node), dt)
        if not isinstance(node, _CURRENT_BASED):
            return Dynamics(_kept(leak), _product(node.r, leak))
        loss = self.leak(np.asarray(node.tau_syn, np.float64), dt)
        gain = _product(node.r, leak) * _product(node.w_in, loss)
        return Dynamics(_kept(leak), gain, _kept(loss))

    def check_reset(self, reset: str, nodes: Sequence[Any]) -> None:
        """Refuse a reset that would not give the library's spikes."""
        if reset not in self.resets:
            raise UserError(f"{self.title} takes reset={' or '.join(self.resets)}, not {reset}.")


class _SnnTorch(Library):
    title = "snnTorch"
    resets = ("delayed", "hard")

    def time_step(self, nodes: Sequence[Any]) -> float:
        return 1e-4

    def dynamics(self, node: Any, dt: float) -> Dynamics:
        # It clamps alpha and beta as it runs, and writes them as they were learned.
        decay, gain, current_decay = super().dynamics(node, dt)
        return Dynamics(decay.clip(0, 1), gain, current_decay.clip(0, 1))

    def check_reset(self, reset: str, nodes: Sequence[Any]) -> None:
        if reset == "soft":
            raise UserError(
                "snnTorch's subtraction with reset_delay=False cannot be converted: a potential "
                "that is still above the threshold loses it again before the next test. Train "
                'with its default reset, or with reset_mechanism="zero" for --set reset=hard.'
            )
        if reset == "hard" and any(isinstance(node, nir.CubaLIF) for node in nodes):
            raise UserError(
                'snnTorch\'s Synaptic neuron with reset_mechanism="zero" cannot be converted: it '
                "also drops the input of the step after a spike. With reset_delay=False it is a "
                "plain hard reset. If yours has that, replace --set library with "
                "--set dt=0.0001 --set comparison=gt."
            )


class _Sinabs(Library):
    title = "sinabs"
    resets = ("soft", "hard")
    strict = False
    several_spikes = True

    def __init__(self, norm_input: bool | None = None) -> None:
        self._norm_input = norm_input

    def time_step(self, nodes: Sequence[Any]) -> float:
        return 1.0

    def leak(self, tau: NDArray, dt: float) -> NDArray:
        return -np.expm1(-dt / tau)

    def dynamics(self, node: Any, dt: float) -> Dynamics:
        decay, gain, current_decay = super().dynamics(node, dt)
        # By default its LIF scales the input by the leak, and its ExpLeak does not.
        if not (isinstance(node, FIRING) if self._norm_input is None else self._norm_input):
            gain = np.asarray(node.r, np.float64)
        return Dynamics(decay, gain, current_decay)


class _SpikingJelly(Library):
    title = "SpikingJelly"
    resets = ("hard", "soft")
    strict = False

    def time_step(self, nodes: Sequence[Any]) -> float:
        """Its exporter takes any step. The neurons that add their input unscaled show which."""
        for node in nodes:
            if np.all(node.r != 1):
                return float(np.ravel((_tau(node) if _leaks(node) else 1) / node.r)[0])
        return 1e-4


class _Norse(Library):
    title = "Norse"
    resets = ("hard", "soft")

    def time_step(self, nodes: Sequence[Any]) -> float | None:
        """Norse 1.1 writes tau times its step of 1 ms, and other releases write it in seconds.

        Only a tau that is far too short for seconds tells them apart.
        """
        return 1e-6 if any(_leaks(node) and _tau(node).min() < 1e-4 for node in nodes) else None

    def dynamics(self, node: Any, dt: float) -> Dynamics:
        decay, _, current_decay = super().dynamics(node, dt)
        # An input makes the current jump by its whole value.
        return Dynamics(decay, node.r * (1 - decay) * getattr(node, "w_in", 1), current_decay)


class _Rockpool(Library):
    title = "Rockpool"
    resets = ("soft",)
    strict = False
    several_spikes = True

    def time_step(self, nodes: Sequence[Any]) -> float | None:
        """It writes r = exp(-dt / tau) * tau / dt, which is solved here for dt."""
        for node in filter(_leaks, nodes):
            return float(_tau(node).flat[0] * lambertw(1 / np.float64(np.ravel(node.r)[0])).real)
        return None

    leak = _Sinabs.leak

    def dynamics(self, node: Any, dt: float) -> Dynamics:
        decay, _, current_decay = super().dynamics(node, dt)
        # A current decays in the step of its input too. An LI node is such a current.
        gain = current_decay if isinstance(node, _CURRENT_BASED) else np.ones(1)
        return Dynamics(decay, decay if isinstance(node, nir.LI) else gain, current_decay)


LIBRARIES = {
    "snntorch": _SnnTorch(),
    "sinabs": _Sinabs(),
    "spikingjelly": _SpikingJelly(),
    "norse": _Norse(),
    "rockpool": _Rockpool(),
    "nir": Library(),
}


@dataclass(frozen=True)
class NeuronRule:
    """All that a NIR file leaves open about its neurons.

    Attributes:
        library: Whose equations give the decays and gains.
        dt: The time step, in the unit of the file's time constants.
        reset: What a spike does to the potential.
        strict: Whether a neuron fires only above its threshold.
        ours: Whether eas-neuro wrote the file. Its `v_leak` is then a bias on a potential that
            starts at zero.
    """

    library: Library
    dt: float
    reset: Reset
    strict: bool
    ours: bool = False

    def dynamics(self, node: Any) -> Dynamics:
        """Turn any neuron node into decays and a gain."""
        with np.errstate(all="ignore"):
            if _leaks(node):
                return self.library.dynamics(node, self.dt)
            r = np.asarray(node.r, np.float64)
            return Dynamics(np.ones(1), _near_one(r * self.dt) if _needs_step(node) else r)


def neuron_rule(file: NetworkFile, nodes: Sequence[Any], metadata: Mapping[str, Any]) -> NeuronRule:
    """Decide the rule for a file's neuron nodes, from the user's settings and its metadata.

    Raises:
        UserError: Something is not known, and the message lists the commands that state it. Or
            the library's neurons cannot be converted.
    """
    name, reset = file.choice("library", LIBRARIES), file.choice("reset", _RESETS)
    strict = _COMPARISONS.get(file.choice("comparison", _COMPARISONS) or "")
    single, dt = file.choice("spikes", ["single"]), file.given.get("dt", metadata.get("dt"))
    dt = None if dt is None else _seconds(dt)
    if norm_input := file.choice("norm_input", ("true", "false")):
        if name != "sinabs":
            raise UserError("norm_input is a setting of sinabs, so it needs --set library=sinabs.")
        library: Library = _Sinabs(norm_input == "true")
    else:
        library = LIBRARIES[name or "nir"]

    if metadata.keys() >= _OUR_METADATA:
        own = NeuronRule(LIBRARIES["nir"], _seconds(metadata["dt"]), "hard", True, ours=True)
        if (library, dt, reset or "hard") != (own.library, own.dt, own.reset):
            raise UserError(
                f"eas-neuro wrote {file.path}, so its neurons are known. Leave out library, dt "
                "and reset."
            )
        return own

    fires, timed = any(isinstance(x, FIRING) for x in nodes), list(filter(_needs_step, nodes))
    if not name and ((fires and (not reset or strict is None)) or (timed and not dt)):
        raise _unknown_library(file, timed, dt)
    if fires and library.several_spikes and not single:
        raise UserError(
            f"By default, a neuron of {library.title} fires several spikes in a step, which "
            f"cannot be converted, and {file.path} does not state that its neurons fire one. If "
            f"they do, run: {file.command('spikes=single')}"
        )
    if timed and not (dt := dt or library.time_step(timed)):
        raise _unknown_step(file, name)
    library.check_reset(reset := reset or library.resets[0], nodes)
    rule = NeuronRule(library, dt or 1, reset, library.strict if strict is None else strict)  # type: ignore[arg-type]
    firing = f"fire {'above' if rule.strict else 'at'} the threshold and {_RESETS[reset]}"
    step = f", at dt={rule.dt:g}" * bool(timed)
    log.info(f"Reading {file.path.name} with neurons that {firing}{step}.")
    return rule


def _unknown_library(file: NetworkFile, timed: Sequence[Any], dt: float | None) -> UserError:
    def step(library: Library) -> str:
        return " dt=SECONDS" * bool(timed and not dt and not library.time_step(timed))

    choices = {}
    for name, library in LIBRARIES.items():
        single = library.several_spikes
        case = library.title + ", if its neurons fire a single spike in a step" * single
        choices[case] = f"library={name}{step(library)}" + " spikes=single" * single
    explicit = "Any other: reset is hard, soft or delayed, and comparison is gt (>) or ge (>=)"
    reset, comparison = file.given.get("reset", "hard"), file.given.get("comparison", "gt")
    choices[explicit] = f"{step(Library())} reset={reset} comparison={comparison}"
    return file.choose(
        f"{file.path} does not state its neurons' time step, reset and comparison with the "
        "threshold. They depend on the library that trained it, and change its spikes.",
        choices,
    )


def _unknown_step(file: NetworkFile, library: str | None) -> UserError:
    if library != "norse":
        return file.missing("the time step of its neurons", "dt=SECONDS")
    return file.choose(
        f"{file.path} does not state its time step, and Norse's releases write tau in two ways.",
        {
            "Norse 1.1, which writes tau times its default step of 1 ms": "dt=1e-06",
            "A release that writes tau in seconds, at the default step of 1 ms": "dt=0.001",
            "The same at a step of 0.1 ms, as in the NIR paper": "dt=0.0001",
        },
    )


def _seconds(value: Any) -> float:
    try:
        if 0 < float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    name = str(value).lower()
    advice = f" Name the library with --set library={name} instead." * (name in LIBRARIES)
    raise UserError(f"dt is a positive number, not {value}.{advice}")


def _leaks(node: Any) -> bool:
    return not isinstance(node, nir.IF | nir.I)


def _needs_step(node: Any) -> bool:
    """An r of 1 without a leak is how libraries write v = v + x, whatever their step."""
    return _leaks(node) or not np.all(node.r == 1)


def _tau(node: Any) -> NDArray:
    return np.asarray(node.tau_mem if isinstance(node, _CURRENT_BASED) else node.tau, np.float64)


def _near_one(values: NDArray) -> NDArray:
    """What was 1 comes back from float32 a little off, which would break ties the wrong way."""
    return np.where(np.isclose(values, 1, rtol=1e-6, atol=0), 1, values)


def _kept(leak: NDArray) -> NDArray:
    return 1 - _near_one(leak)


def _product(r: NDArray, leak: NDArray) -> NDArray:
    # snnTorch writes a decay of 1 as an infinite tau and r.
    return np.where(np.isposinf(r) & (leak == 0), 1, _near_one(r * leak))
