"""Measures what quantization costs each layer of an imported network, so that no loss is silent.

Each integer layer is given the float network's spikes, so that it answers for its own error alone.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro import graph as op
from eas_neuro.arithmetic import WEIGHT_BITS
from eas_neuro.bundle import Bundle, LayerLoss, RandomSample
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.compiler.calibration import spread_bins
from eas_neuro.compiler.pipeline import compile_graph
from eas_neuro.compiler.recipe import QuantizationRecipe
from eas_neuro.events import Recording, Split

log = logging.getLogger(__name__)

# Plain rounding to 8 bits stays well under the first share. A few spikes more allow for chance.
_POOR, _CHANCE = 0.1, 5
_RUINED = 0.5
# From the sparse input of an event camera to a dense rate code.
_RATES = (0.02, 0.1, 0.4)
# With fewer random spikes than this, a share says little.
_ENOUGH_SPIKES = 20
_CALIBRATION_WINDOWS = 8


class PoorLayer(NamedTuple):
    """A layer that quantization changes noticeably.

    Attributes:
        name: The layer's name.
        share: The error in its neurons' sums over a window, relative to their float values.
        description: The same in words, with the likely cause.
        ruined: Whether it gets over half of its output wrong, and not at one input rate alone.
    """

    name: str
    share: float
    description: str
    ruined: bool


@dataclass(frozen=True, eq=False)
class MeasuredNetwork(FloatNetwork):
    """A float network whose bundle is compared with it, layer by layer, as it is compiled.

    Attributes:
        example: Windows of real input, each [steps, C, H, W]. Random spikes stand in for None.
    """

    example: Sequence[NDArray] | NDArray | None = None

    def compile(
        self, recipe: QuantizationRecipe | None = None, calibration: Recording | Split | None = None
    ) -> Bundle:
        """Quantize it, warn of each layer that loses much, and record that in the bundle.

        A layer is judged on the calibration data if it fires there, or else on the example.

        Raises:
            GraphError: A part cannot be converted, or 8 bits ruin a layer. The loss that fewer
                bits add is the user's choice, so it is only recorded.
        """
        bundle = super().compile(recipe, calibration)
        poor = self._poor_layers(bundle.graph, calibration)
        ruined = [layer for layer in poor if layer.ruined]
        if ruined and recipe and (recipe.bits or recipe.layer_bits):
            widest = recipe.model_copy(update={"bits": None, "layer_bits": {}})
            at_best = self._poor_layers(super().compile(widest, calibration).graph, calibration)
            ruined = [layer for layer in at_best if layer.ruined]
        if ruined:
            advice = ""
            if self.example is None and calibration is None:
                advice = " If its real input is unlike random spikes, give some with --calibrate."
            raise op.GraphError(ruined[0].description + advice)
        for layer in poor:
            log.warning(layer.description)
        losses = tuple(LayerLoss(x.name, x.share, x.description) for x in poor)
        return replace(bundle, provenance=replace(bundle.provenance, losses=losses))

    def _poor_layers(
        self, integer: op.Graph, calibration: Recording | Split | None
    ) -> list[PoorLayer]:
        comparison = _LayerComparison(self.graph, integer)
        if calibration is not None:
            windows = spread_bins(calibration, self.input, _CALIBRATION_WINDOWS)
            comparison.judge_on(windows, "the calibration data")
        if self.example is None:
            comparison.judge_on_random_spikes()
        else:
            comparison.judge_on(self.example, "the example")
        return comparison.poor


def poor_layers(graph: op.Graph, windows: Iterable[NDArray]) -> list[PoorLayer]:
    """Find the layers of a float graph that lose much at 8 bits on an example, the worst first."""
    comparison = _LayerComparison(graph, compile_graph(graph).graph)
    comparison.judge_on(windows, "the example")
    return comparison.poor


@dataclass
class _Tally:
    """A layer's error on one kind of input, and the size of its float output there."""

    where: str
    wrong: float = 0.0
    total: float = 0.0

    @property
    def share(self) -> float:
        return min(self.wrong / self.total, 1.0) if self.total else float(self.wrong > 0)


class _LayerComparison:
    """Judges each layer of neurons on the first kind of input that makes it fire."""

    def __init__(self, graph: op.Graph, integer: op.Graph) -> None:
        from eas_neuro.backends.cpu import Program  # Numba is slow to import.

        self._graph, self._integer = graph, integer
        self._spiking = spiking = {node.name for node in integer.spiking_layers}
        # A sampler feeds its own spikes back, so the layer that reads it cannot be judged alone.
        self._unjudged = {
            node.name: Program(integer, spiking - {node.name}, [node.name])
            for node in integer.nodes
            if isinstance(node, op.Layer) and node.neurons
            if integer.sampler not in integer.between(spiking, node.sources)
        }
        self._poor: list[PoorLayer] = []

    @property
    def poor(self) -> list[PoorLayer]:
        return sorted(self._poor, key=lambda layer: -layer.share)

    def judge_on(self, windows: Iterable[NDArray], where: str) -> None:
        """Judge the remaining layers on real input."""
        for name, tally in self._tallies(self._through_network(windows), where).items():
            self._judge(name, [tally], _CHANCE)

    def judge_on_random_spikes(self) -> None:
        """Judge the remaining layers at several rates, since no one rate suits every network.

        A layer that the input's spikes do not reach gets random spikes of its own.
        """
        for draw in (self._random_input, self._random_sources):
            trials = defaultdict[str, list[_Tally]](list)
            for rate in _RATES:
                where = f"random spikes at a rate of {rate:.0%}"
                for name, tally in self._tallies(draw(rate), where).items():
                    trials[name].append(tally)
            for name, tallies in trials.items():
                self._judge(name, tallies, _ENOUGH_SPIKES)

    def _judge(self, name: str, tallies: list[_Tally], least: int) -> None:
        layer, fires = self._integer[name], name in self._spiking
        assert isinstance(layer, op.Layer)
        if not (tallies := [x for x in tallies if max(x.wrong, x.total) > least * fires]):
            return
        del self._unjudged[name]
        if not (poor := [x for x in tallies if x.wrong > _POOR * x.total + _CHANCE * fires]):
            return
        worst = max(poor, key=lambda tally: tally.share)
        share = f"{worst.share:.0%}" if worst.share < 1 else "all"
        description = (
            f"At {_bits(layer)} bits, layer {name} gets {share} of its "
            f"{'spikes' if fires else 'potentials'} wrong on {worst.where}. "
            f"{_likely_cause(self._integer, layer)}"
        )
        ruined = bool(np.median([tally.share for tally in tallies]) > _RUINED)
        self._poor.append(PoorLayer(name, worst.share, description, ruined))

    def _tallies(self, cases: Iterable[tuple[str, dict]], where: str) -> dict[str, _Tally]:
        """Add up each layer's error. A case is a layer's name, and the float values around it."""
        tallies = defaultdict[str, _Tally](lambda: _Tally(where))
        for name, values in cases if self._unjudged else ():
            found = self._unjudged[name](values)[name] * np.float32(self._integer.edges[name].unit)
            # Over many steps, the least rounding moves a spike by a step, which costs little.
            tallies[name].wrong += float(np.abs((found - values[name]).sum(0)).sum())
            tallies[name].total += float(np.abs(values[name]).sum())
        return tallies

    @cached_property
    def _floats(self) -> Callable[[dict], dict]:
        return _interpreter(self._graph, {*self._spiking, *self._unjudged})

    def _through_network(self, windows: Iterable[NDArray]) -> Iterator[tuple[str, dict]]:
        start = self._graph.input
        for window in windows:
            # The integer graph clips counts, and that is no loss of quantization.
            x = np.minimum(window, start.edge.peak) if start.edge.spikes else window
            values = {start.name: np.ascontiguousarray(x, np.float32)}
            values |= self._floats(values)
            yield from ((name, values) for name in self._unjudged)

    def _random_input(self, rate: float) -> Iterator[tuple[str, dict]]:
        windows = RandomSample(self._graph.input.shape, rate).recording().windows
        yield from self._through_network(windows)

    def _random_sources(self, rate: float) -> Iterator[tuple[str, dict]]:
        graph = self._graph
        for name in self._unjudged:
            nodes = graph.between(self._spiking - {name}, [name])
            read = sorted({x for node in nodes for x in node.sources} & self._spiking)
            if not read or graph.input in nodes:
                continue
            starts = [op.Dequantize(x, graph[x].stage, (), graph.edges[x]) for x in read]
            alone = _interpreter(op.Graph((*starts, *nodes), (name,), graph.steps), [name])
            draws = [RandomSample(graph.edges[x].shape, rate).recording().windows for x in read]
            for spikes in zip(*draws, strict=True):
                values = {x: y.astype(np.uint8) for x, y in zip(read, spikes, strict=True)}
                yield name, values | alone(values)


def _interpreter(graph: op.Graph, wanted: Iterable[str]) -> Callable[[dict], dict]:
    from eas_neuro.graph.interpreter import PiecewiseInterpreter  # ONNX is slow to import.

    return PiecewiseInterpreter(graph, wanted)


def _bits(layer: op.Layer) -> int:
    return min(connection.bits for connection in layer.connections)


def _likely_cause(integer: op.Graph, layer: op.Layer) -> str:
    if not layer.synapses:
        return (
            "Activations before it lie within ±128, in steps of 1/256, and its current saturates "
            "at 32 thresholds. Rescale the weights up to it."
        )
    if _bits(layer) < WEIGHT_BITS:
        return "Give it more bits, or calibration data."
    largest = np.max([np.abs(x.weights.astype(int)).max((1, 2, 3)) for x in layer.synapses], 0)
    if 4 * np.median(largest) < largest.max():
        return "A few large weights leave the other channels few levels. Clip or prune them."
    if largest.max() > 64:
        return "Its potentials come close to the threshold, where rounding decides."
    cause = (
        f"Its weights reach only {largest.max()} of 127, so that its greatest sum and its bias fit "
        "the chip."
    )
    if integer.input in integer.between((x.name for x in integer.spiking_layers), layer.sources):
        lower = "a lower max_count, or " if integer.input.edge.peak > 1 else ""
        return f"{cause} Set {lower}max_count=none, which runs it on the host."
    return f"{cause} Give it fewer inputs, or a smaller bias."
