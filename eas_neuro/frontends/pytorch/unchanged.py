"""Checks that a live module computes what its weights and settings say, on synthetic events.

A module whose layers have a known architecture's names is exported as a checkpoint is. Its hooks,
its attributes and its forward methods might still make it another network.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.errors import GraphError, UserError
from eas_neuro.frontends.pytorch.adapters.base import tensors_in
from eas_neuro.frontends.pytorch.checking import as_steps, check
from eas_neuro.frontends.pytorch.copying import copy_at_rest, for_inference
from eas_neuro.frontends.pytorch.neuron_layers import random_spikes
from eas_neuro.frontends.pytorch.profiling.isolation import unwrapped
from eas_neuro.frontends.pytorch.yolox import (
    decode_in_inference,
    needs_example,
    sampler_name,
    synthetic_bins,
)
from eas_neuro.models import SETTING_NAMES
from eas_neuro.models.checkpoint import Checkpoint, from_module
from eas_neuro.models.eas_snn import live
from eas_neuro.models.float_graph import float_graph
from eas_neuro.models.network import Network
from eas_neuro.settings import MODEL_PRESET, canonical

# Below this rate, a layer's own spikes would leave much of the next layer's weights untested.
_LIVELY = 0.02


def as_checkpoint(
    module: nn.Module, overrides: Mapping[str, Any], has_example: bool
) -> Checkpoint | None:
    """Read a module of a known architecture as a checkpoint, once it is shown to compute the same.

    Returns:
        The checkpoint, or None if the module is to be traced.

    Raises:
        UserError: It is not what its weights say, and it cannot be traced either.
    """
    module = live.unwrapped(unwrapped(module))
    ours = isinstance(module, Network)
    if has_example and not ours:
        return None
    try:
        checkpoint = from_module(module, overrides)
        # A setting that overrules the module's own is meant to make another network of it.
        given = canonical(overrides, [*SETTING_NAMES, MODEL_PRESET])
        agreed = (
            {} if ours else {k: v for k, v in given.items() if k not in live.settings_of(module)}
        )
        _check_unchanged(module, checkpoint if agreed == given else from_module(module, agreed))
    except UserError as error:
        if ours:
            raise UserError(
                f"{error}\nThis Network is not what its settings describe. Remove its hooks and "
                "its other changes, or state them as settings and train it so."
            ) from error
        if needs_example(module, overrides):
            raise UserError(
                f"{error}\nA changed EAS-SNN, or any other spiking module, converts with "
                "export(module, example=x), where x is an input that it takes."
            ) from error
        return None
    return checkpoint


def _check_unchanged(module: nn.Module, checkpoint: Checkpoint) -> None:
    """Run a copy of the module, and compare each layer and its output with the checkpoint's graph.

    Raises:
        GraphError: They differ, or the module cannot run.
    """
    graph, bins = (
        float_graph(checkpoint.config, checkpoint.weights),
        synthetic_bins(checkpoint.config.input),
    )
    seen = _Activity(graph, channels_last=isinstance(module, Network))
    with for_inference():
        module, _ = copy_at_rest(module)
        decode_in_inference(module)
        try:
            seen.watch(module)
            outputs = list(tensors_in(module(torch.tensor(bins))))
        except Exception as error:
            raise GraphError(
                f"{type(module).__name__} fails on synthetic bins of {list(bins.shape)}, so it "
                f"cannot be checked against its weights. {type(error).__name__}: {error}"
            ) from error
    if skipped := [x.name for x in graph.nodes if x.fires and x.name not in seen.passed_on]:
        raise GraphError(f"{type(module).__name__} does not run its layer {skipped[0]}.")
    given = {graph.input.name: bins[0], **seen.passed_on}
    check(graph, given, seen.currents, seen.spikes, [y.numpy() for y in outputs])


class _Activity:
    """What the sampler and each spiking layer read and gave, as [steps, C, H, W]."""

    def __init__(self, graph: op.Graph, channels_last: bool) -> None:
        self._graph, self._channels_last = graph, channels_last
        self.currents: dict[str, np.ndarray] = {}
        self.spikes: dict[str, np.ndarray] = {}
        self.passed_on: dict[str, np.ndarray] = {}
        self._random = torch.Generator().manual_seed(0)

    def watch(self, module: nn.Module) -> None:
        # These hooks come before the user's, whose effects then show in the next layer.
        for layer in self._graph.spiking_layers:
            neurons = module.get_submodule(f"{layer.name}.act")
            neurons.register_forward_hook(partial(self._neurons, layer), prepend=True)
        if self._graph.sampler:
            sampler = module.get_submodule(sampler_name(module))
            sampler.register_forward_hook(self._sampler, prepend=True)

    def _neurons(self, layer: op.Node, _: nn.Module, arguments: tuple, spikes: Tensor) -> Tensor:
        def steps(x: Tensor) -> np.ndarray:
            return as_steps(
                x.movedim(-1, 2) if self._channels_last else x, self._graph.edges[layer.name]
            )

        self.currents[layer.name], self.spikes[layer.name] = steps(arguments[0]), steps(spikes)
        self.passed_on[layer.name] = self.spikes[layer.name]
        if spikes.mean() < _LIVELY:
            spikes = random_spikes(spikes, self._random)
            self.passed_on[layer.name] = steps(spikes)
        return spikes

    def _sampler(self, _: nn.Module, __: Any, result: Any) -> None:
        assert self._graph.sampler
        edge = self._graph.edges[name := self._graph.sampler.name]
        self.passed_on[name] = as_steps(next(tensors_in(result)), edge)[: edge.steps]
