"""The obstacles that a pass has met, and which of them matter to its outputs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.frontends.pytorch.obstacles import Misarranged, Obstacle, Unsupported, Untraceable
from eas_neuro.frontends.pytorch.tape import Tape

INLINE_NEURON = (
    "compares with a threshold, as a neuron does. Move the neurons into a module of their own, "
    "and state its equations, with neurons={ItsClass: eas_neuro.LIF(...)}"
)


class ObstacleLog:
    """Keeps each obstacle with the op that it gave, so that one which nothing reads is dropped.

    Attributes:
        neurons: The stand-ins for neurons, each with its layer's name and the value that it reads.
        also_needs: What an op depends on besides its sources, such as the stand-ins for the later
            steps of a layer whose first step was converted.
    """

    def __init__(self, tape: Tape, parts: Mapping[str, nn.Module]) -> None:
        self._tape, self._parts = tape, parts
        self.neurons: dict[str, tuple[str, str]] = {}
        self.also_needs: dict[str, list[str]] = defaultdict(list)
        self._always: list[Obstacle] = []
        self._of_stand_ins: dict[str, list[Obstacle]] = defaultdict(list)
        self._of_host_ops: dict[str, list[Obstacle]] = {}

    def always(self, error: Unsupported, module: str | None = None) -> None:
        """Note an obstacle that matters for any output. By default it is the running module's."""
        self._always += self._obstacles(error, (), module)

    def host_only(self, name: str, inputs: Sequence[Tensor], error: Unsupported) -> None:
        """Note an op that is an obstacle only if spiking neurons follow it."""
        self._of_host_ops.setdefault(name, self._obstacles(error, inputs))

    def stand_in(
        self, y: Tensor, inputs: Sequence[Tensor], error: Unsupported | Untraceable
    ) -> str:
        """Make y a stand-in for what the running module computed, and return its name."""
        # Only an obstacle gives a tensor that is not float, so what reads one is not to blame.
        blameless = any(self._tape.follows_input(x) and not x.is_floating_point() for x in inputs)
        found = (
            [] if isinstance(error, Untraceable) or blameless else self._obstacles(error, inputs)
        )
        name = self._tape.stand_in(y, inputs, str(error))
        self._of_stand_ins[name] += found
        return name

    def needed(self, outputs: Iterable[str]) -> list[op.Node]:
        """The ops that these values depend on, in running order."""
        nodes, waiting, found = self._tape.nodes, list(outputs), set[str]()
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += [*nodes[name].sources, *self.also_needs.get(name, ())]
        return [node for name, node in nodes.items() if name in found]

    def before(self, outputs: Iterable[str]) -> list[Obstacle]:
        """All that stands between the input and these values, in running order."""
        names = [node.name for node in self.needed(outputs)]
        spiking = (x for x in names if self._tape.nodes[x].fires or x in self.neurons)
        early, found = {node.name for node in self.needed(spiking)}, list(self._always)
        for name in names:
            found += self._of_stand_ins.get(name, ())
            found += self._of_host_ops.get(name, ()) if name in early else ()
        # The rest of a neuron that is written out in a forward method is no obstacle of its own.
        inline = {x.layer for x in found if x.fault == INLINE_NEURON}
        return [x for x in found if x.fault == INLINE_NEURON or x.layer not in inline]

    def _obstacles(
        self, error: Unsupported, inputs: Sequence[Tensor], module: str | None = None
    ) -> list[Obstacle]:
        tape, name = self._tape, self._tape.scope[-1] if module is None else module
        kind = type(self._parts[name]).__name__
        read = (value for x in inputs for value in tape.values_at(tape.addresses(x)))
        follows = isinstance(error, Misarranged) and not tape.tainted.isdisjoint(read)
        return [Obstacle(f"{name} ({kind})" if name else kind, x, follows) for x in error.args]
