"""Records each call of a neuron module as steps of a layer, with what it read and gave."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.adapters.base import (
    SEVERAL_SPIKES,
    NeuronAdapter,
    NeuronResults,
    tensors_in,
)
from eas_neuro.frontends.pytorch.obstacle_log import ObstacleLog
from eas_neuro.frontends.pytorch.obstacles import Misarranged, Unsupported, Untraceable
from eas_neuro.frontends.pytorch.tape import BATCH, Tape, digest

# The share of a silent layer's neurons that are made to fire, so that later layers are tested.
_STAND_IN_RATE = 0.2
_HIDDEN_STATE = (
    "has state that is read outside it, and that the chip does not send out. If the module only "
    "returns it, choose the other outputs, as with outputs=[0]"
)


def random_spikes(like: Tensor, generator: torch.Generator) -> Tensor:
    """Draw spikes for a silent layer to pass on."""
    return (torch.rand(like.shape, generator=generator) < _STAND_IN_RATE).to(like.dtype)


class NeuronRecorder:
    """Turns the calls of neuron modules into layers on the tape.

    Attributes:
        currents: Each step of each layer's input, in the first window.
        spikes: Each step of its own spikes.
        passed_on: Each step of the spikes that it passed on, which are random if it is `silent`.
        modules: The neuron module of each layer.
    """

    def __init__(self, tape: Tape, obstacles: ObstacleLog, silent: Collection[str]) -> None:
        self._tape, self._obstacles, self._silent = tape, obstacles, silent
        self.currents: dict[str, list[Tensor]] = defaultdict(list)
        self.spikes: dict[str, list[Tensor]] = defaultdict(list)
        self.passed_on: dict[str, list[Tensor]] = defaultdict(list)
        self.modules: dict[str, str] = {}
        self._steps_run = Counter[str]()
        self._returned: dict[str, list[Tensor]] = {}
        self._random = torch.Generator().manual_seed(0)

    def record(
        self,
        name: str,
        adapter: NeuronAdapter,
        current: Tensor,
        state: Sequence[Tensor],
        call: Callable[[], Any],
    ) -> Any:
        """Make one call of a neuron module, and give what the rest of the pass is to see of it.

        Args:
            name: The module's name.
            adapter: Its adapter.
            current: The neurons' input.
            state: The other tensors that it is given.
            call: Runs it.
        """
        carried = adapter.one_step is None or self._continues(name, state)
        steps, first = adapter.by_step(current).clone(), self._steps_run[name]
        returned = call()
        results = adapter.results(returned)
        self._steps_run[name] += len(steps)
        if state or adapter.one_step:
            self._returned[name] = [x.clone() for x in tensors_in(returned)]
        try:
            node = self._layer(name, adapter, current, first, carried)
            if node.fires:
                _check_spikes(results.spikes, current)
        except (Unsupported, Untraceable) as error:
            self._refuse(name, adapter, current, returned, error)
            return returned
        self._hide_state(adapter, current, returned, results, steps[0].numel())
        self.currents[node.name] += steps[:, 0]
        done = len(self.currents[node.name])
        if results.spikes is None or not node.fires:
            self._place_integrator(node, adapter, results, done)
            return returned
        spikes = results.spikes
        self.spikes[node.name] += adapter.by_step(spikes)[:, 0].bool()
        if name in self._silent:
            spikes = random_spikes(spikes, self._random)
            returned = (spikes, *returned[1:]) if isinstance(returned, tuple | list) else spikes
        self.passed_on[node.name] += adapter.by_step(spikes)[:, 0].bool()
        self._place(adapter.by_step(spikes), node.name, done)
        for v in results.potentials:
            self._place(v, self._potential(node, adapter), done)
        return returned

    def check_finished(self, names: Collection[str]) -> None:
        """Note each of these layers that has run fewer steps than the network."""
        for layer, module in self.modules.items():
            count, refused = len(self.currents[layer]), layer in self._obstacles.also_needs
            if layer in names and count < self._tape.steps and not refused:
                fault = f"runs {count} steps, and the network runs {self._tape.steps}"
                self._obstacles.always(Unsupported(fault), module)

    def _continues(self, name: str, state: Sequence[Tensor]) -> bool:
        """Whether the state that a module is given is rest, or what its last call returned."""
        last = self._returned.get(name, ())
        if not last or not self._steps_run[name] % self._tape.steps:
            return not any(x.any() for x in state)
        return all(any(torch.equal(x, y) for y in last) for x in state)

    def _layer(
        self, name: str, adapter: NeuronAdapter, x: Tensor, first: int, carried: bool
    ) -> op.Neuron:
        """Find or add the layer of a call, which follows `first` steps of its module."""
        tape, (label, stage) = self._tape, self._tape.label(name)
        equations = adapter.equations()
        if not tape.follows_input(x):
            raise Unsupported("reads a tensor that no supported op computes from the input")
        steps = adapter.by_step(x)
        out_of_order = Misarranged(
            f"takes {adapter.takes}, and does not get the time steps in that order"
        )
        if steps.shape[1:2] != (BATCH,):
            raise out_of_order
        try:
            current = tape.read(steps, steps.ndim - 2)
        except Misarranged:
            tape.read(x)  # If that succeeds, only time and the batch are in the wrong places.
            raise out_of_order from None
        place, first = divmod(first, tape.steps)
        label = (label or "neurons") + (f"#{place + 1}" if place else "")
        node = replace(equations, name=label, stage=stage, sources=(current.name,))
        if place and not (adapter.restarts and len(steps) == tape.steps):
            raise Misarranged("is called twice in a step. Each place needs a module of its own")
        if first and label in tape.nodes and digest(tape.nodes[label]) != digest(node):
            raise Misarranged(
                "is called twice in a step, or reads another tensor at each step. Each place "
                "needs a module of its own"
            )
        wanted = torch.arange(first, first + len(steps))[:, None] % current.edge.steps
        in_order = torch.equal(current.frames, wanted * BATCH + torch.arange(BATCH))
        if not in_order or first + len(steps) > tape.steps:
            raise out_of_order
        if not carried:
            raise Unsupported("is given a state that is neither rest nor that of its last step")
        if label not in tape.nodes:
            self.modules[tape.insert(node)] = name
        return node

    def _refuse(
        self,
        name: str,
        adapter: NeuronAdapter,
        current: Tensor,
        returned: Any,
        error: Unsupported | Untraceable,
    ) -> None:
        """Give stand-ins to all that a call gave, so that the layers after it are still seen."""
        tape, obstacles = self._tape, self._obstacles
        layer, source = tape.label(name)[0], ""
        with suppress(Unsupported, Untraceable):
            source = tape.read(current).name if tape.follows_input(current) else ""
        stored = _stored(adapter.module, adapter.by_step(current)[0].numel())
        for y in (y for y in tensors_in([returned, stored]) if y is not current):
            stand_in = obstacles.stand_in(y, [current], error)
            obstacles.neurons[stand_in] = layer, source
            obstacles.also_needs[stand_in] += [source] if source in tape.nodes else []
            if layer in self.modules:
                obstacles.also_needs[layer].append(stand_in)

    def _hide_state(
        self,
        adapter: NeuronAdapter,
        current: Tensor,
        returned: Any,
        known: NeuronResults,
        size: int,
    ) -> None:
        """Mark the state that no op computes, which would otherwise pass for constants."""
        placed = [x.untyped_storage() for x in tensors_in((known, current))]
        for y in tensors_in([returned, _stored(adapter.module, size)]):
            if not any(y.untyped_storage() is storage for storage in placed):
                self._obstacles.stand_in(y, [current], Unsupported(_HIDDEN_STATE))

    def _place_integrator(
        self, node: op.Neuron, adapter: NeuronAdapter, results: NeuronResults, done: int
    ) -> None:
        for v in results.potentials:
            self._place(v, node.name, done)
        # With an infinite threshold there are no spikes, which is a constant.
        if results.spikes is not None and (threshold := adapter.unreset_threshold()) is not None:
            above = self._tape.add(
                op.Elementwise, [node.name], "Greater", np.full(1, threshold, np.float32)
            )
            fault = "fires without a reset, which only the last layer may"
            self._obstacles.host_only(above, (), Unsupported(fault))
            self._place(adapter.by_step(results.spikes), above, done)

    def _potential(self, node: op.Neuron, adapter: NeuronAdapter) -> str:
        if (name := f"{node.name}.v") not in self._tape.nodes:
            assert isinstance(node, op.LIF)
            sources = *node.sources, node.name
            self._tape.insert(op.Potential(name, node.stage, sources, node, adapter.after_reset))
        return name

    def _place(self, steps: Tensor, name: str, done: int) -> None:
        """Make a tensor of [steps, N, ...] the latest steps of a value that has run so many."""
        frames = torch.arange((done - len(steps)) * BATCH, done * BATCH)
        self._tape.addresses(steps).copy_(self._tape.place(name, frames).view(steps.shape))


def _check_spikes(spikes: Tensor | None, current: Tensor) -> None:
    if spikes is None or spikes.shape != current.shape:
        raise Unsupported("must return its spikes first, in the shape of its input")
    if ((spikes != 0) & (spikes != 1)).any():
        whole = spikes.min() >= 0 and (spikes == spikes.round()).all()
        raise Unsupported(SEVERAL_SPIKES if whole else "gives other values than 0 and 1 as spikes")


def _stored(module: nn.Module, size: int) -> list[Tensor]:
    """The tensors in which a module holds state, for a step of so many entries."""
    held = (x for part in module.modules() for x in tensors_in(vars(part)))
    return [x for x in held if x.numel() and not (x.numel() % size or isinstance(x, nn.Parameter))]
