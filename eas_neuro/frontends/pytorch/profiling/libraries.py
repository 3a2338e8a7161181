"""What profiling must know of the spiking libraries. Their classes are told by name, unimported."""

from functools import lru_cache

from torch import nn

_NEURONS = {
    "spikingjelly.BaseNode",
    "snntorch.SpikingNeuron",
    "sinabs.StatefulLayer",
    *("norse.SNN", "norse.SNNCell", "norse.SNNRecurrent", "norse.SNNRecurrentCell"),
}
_ONE_STEP = {
    *("snntorch.Leaky", "snntorch.Synaptic", "snntorch.Lapicque", "snntorch.Alpha"),
    *("snntorch.RLeaky", "snntorch.RSynaptic", "norse.SNNCell", "norse.SNNRecurrentCell"),
}


def _lineage(module: nn.Module) -> frozenset[str]:
    """Its class and every base of it, each as `library.Class`."""
    kind: type = type(module)
    return _class_names(kind)


@lru_cache(1024)
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(f"{x.__module__.partition('.')[0]}.{x.__name__}" for x in kind.__mro__)


def is_library_neuron(module: nn.Module) -> bool:
    """Whether it is a neuron of SpikingJelly, snnTorch, sinabs or Norse, or built on one."""
    return not _NEURONS.isdisjoint(_lineage(module))


def has_library_state(module: nn.Module) -> bool:
    """Whether one of those libraries gave it a state, and a method that clears only that state."""
    return is_library_neuron(module) or "spikingjelly.MemoryModule" in _lineage(module)


def takes_one_step(neuron: nn.Module) -> bool:
    """Whether a library's neuron advances by a single time step in each call."""
    one_step = not _ONE_STEP.isdisjoint(_lineage(neuron))
    return one_step or getattr(neuron, "step_mode", None) == "s"


def is_batch_first(module: nn.Module) -> bool:
    """Whether it is a neuron of sinabs, whose tensors are [N, T, ...]."""
    return "sinabs.StatefulLayer" in _lineage(module)


def is_squeezed(module: nn.Module) -> bool:
    """Whether it is a layer of sinabs that takes [N * T, ...]."""
    return "sinabs.SqueezeMixin" in _lineage(module)


def is_quantized_layer(module: nn.Module) -> bool:
    """Whether it is one of PyTorch's quantized layers, which pack their weights out of sight."""
    packs = hasattr(module, "_weight_bias") or hasattr(module, "_all_weight_values")
    return packs and type(module).__module__.startswith("torch.ao.")


def is_stateless(module: nn.Module) -> bool:
    """Whether it is one of PyTorch's own modules, which never fire and keep nothing in eval()."""
    return type(module).__module__.startswith("torch.nn.")
