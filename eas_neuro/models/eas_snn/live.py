"""What a live module holds besides its state dict: settings, and changes to its layers."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from eas_neuro.models.layers import SLICES
from eas_neuro.models.network import ACTIVATIONS, Network
from eas_neuro.models.neurons import PLIF

# The attributes of the authors' samplers, and the setting that each holds.
_SAMPLER_SETTINGS = {
    "nb_steps": "Tm",
    "Ts": "Ts",
    "thresh": "thresh",
    "vreset": "reset",
    "readout": "readout",
    "write_zero": "write_zero",
    "abs": "abs",
    "relu": "abs",
    "spike_attach": "spike_attach",
}
# Each kind of layer in the network, and the attributes that change what it computes.
_ATTRIBUTES: dict[type[nn.Module], tuple[str, ...]] = {
    nn.BatchNorm2d: ("eps",),
    nn.Conv2d: ("stride", "padding", "dilation", "padding_mode"),
    nn.LeakyReLU: ("negative_slope",),
    nn.ReLU: (),
    nn.SiLU: (),
}
_NEURON_EQUATIONS = (
    *("neuronal_charge", "neuronal_fire", "neuronal_reset"),
    *("forward", "single_step_forward", "multi_step_forward"),
    *("single_step_functional_forward", "multi_step_functional_forward"),
)


def unwrapped(module: nn.Module) -> nn.Module:
    """Give the model inside DataParallel or a wrapper like it, or else the module itself."""
    return dict(module.named_children()).get("module", module)


def settings_of(module: nn.Module) -> dict[str, Any]:
    """Read the settings that the authors' classes keep as attributes."""
    parts = dict(module.named_modules())
    sampler = parts.get(f"{SLICES}.0", parts.get(SLICES))
    found = {
        setting: getattr(holder, key)
        for holder in (getattr(sampler, "cell", None), sampler)  # `snn` keeps two in its cell.
        for key, setting in _SAMPLER_SETTINGS.items()
        if hasattr(holder, key)
    }
    if hasattr(module, "nb_steps"):
        found["T"] = module.nb_steps
    kinds = {type(make()): act for act, make in ACTIVATIONS.items()}
    used = (type(part) for name, part in parts.items() if name.endswith(".act"))
    acts = [kinds[kind] for kind in used if kind in kinds]
    return found | ({"act": max(acts, key=acts.count)} if acts else {})


def differences(module: nn.Module, network: Network) -> Iterator[str]:
    """Describe each attribute in which `module` differs from `network`, which has its weights."""
    theirs = dict(module.named_modules(remove_duplicate=False))
    for name, ours in network.named_modules():
        layer, kind = theirs.get(name), type(ours)
        if isinstance(ours, PLIF):
            kind, usual = _spikingjelly_plif(layer) or PLIF, _neuron_attributes(ours)
        elif kind in _ATTRIBUTES:
            usual = {key: getattr(ours, key) for key in _ATTRIBUTES[kind]}
        else:
            continue
        if not isinstance(layer, kind):
            yield f"{name} is {type(layer).__name__}, where EAS-SNN has {kind.__name__}"
            continue
        for key, wanted in usual.items():
            if (value := getattr(layer, key, wanted)) != wanted:
                yield f"{name} has {key}={value!r}, where EAS-SNN has {wanted!r}"
    for name, layer in theirs.items():
        if base := PLIF if isinstance(layer, PLIF) else _spikingjelly_plif(layer):
            for method in _NEURON_EQUATIONS:
                inherited = getattr(type(layer), method, None) is getattr(base, method, None)
                if method in vars(layer) or not inherited:
                    yield f"{name} has a {method} of its own"
        elif isinstance(layer, nn.Upsample) and layer.mode != "nearest":
            yield f"{name} has mode={layer.mode!r}, where EAS-SNN has 'nearest'"
    pools = [x.kernel_size for x in theirs.values() if isinstance(x, nn.MaxPool2d)]
    if pools not in ([], [5, 9, 13]):
        yield f"its max-pools have kernel_size {pools}, where EAS-SNN has [5, 9, 13]"


def _spikingjelly_plif(layer: nn.Module | None) -> Any:
    """SpikingJelly's PLIF class, if the layer is one. The library need not be installed."""
    bases = reversed(type(layer).__mro__)
    return next((base for base in bases if base.__name__ == "ParametricLIFNode"), None)


def _neuron_attributes(ours: PLIF) -> dict[str, Any]:
    """Give our PLIF's settings, and those with which SpikingJelly's computes the same."""
    reset = 0.0 if ours.hard else None
    theirs = {"v_threshold": 1.0, "v_reset": reset, "decay_input": False, "step_mode": "m"}
    return theirs | {"hard": ours.hard, "steps": ours.steps}
