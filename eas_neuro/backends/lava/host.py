"""Lava Processes that run on the host, with a port for each value that they take or give."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from lava.magma.core.model.py.model import AbstractPyProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess

from eas_neuro.graph import Graph


class Message(NamedTuple):
    """The shape and type of the arrays that a port carries."""

    shape: tuple[int, ...]
    dtype: type


def bins_message(graph: Graph) -> Message:
    return Message(graph.input.shape, np.float32)


def value_message(graph: Graph, value: str) -> Message:
    return Message(graph.edges[value].shape, graph.edges[value].dtype)


class HostProcess(AbstractProcess):
    """A Lava Process on the host, with a port for each of its `inputs` and `outputs`.

    Lava reads a model's ports from class attributes, so each process has its own subclass of
    `behaviour`, which is `own_model`. Inside that model, `ports` finds them.
    """

    def __init__(
        self,
        behaviour: type[AbstractPyProcessModel],
        inputs: Mapping[Any, Message],
        outputs: Mapping[Any, Message],
        **parameters: Any,
    ) -> None:
        super().__init__(**parameters)
        self.inputs: dict[Hashable, InPort] = {}
        self.outputs: dict[Hashable, OutPort] = {}
        types = {}
        for side, messages, port, port_model in (
            ("inputs", inputs, InPort, PyInPort),
            ("outputs", outputs, OutPort, PyOutPort),
        ):
            self.proc_params[side] = {key: f"{side}_{n}" for n, key in enumerate(messages)}
            for key, attribute in self.proc_params[side].items():
                setattr(self, attribute, port(messages[key].shape))
                getattr(self, side)[key] = getattr(self, attribute)
                types[attribute] = LavaPyType(port_model.VEC_DENSE, messages[key].dtype)
        self.own_model = type(behaviour.__name__, (behaviour,), types)


def ports(model: AbstractPyProcessModel, side: str) -> dict[Any, Any]:
    """A running model's "inputs" or "outputs", under the keys that its `HostProcess` has."""
    return {key: getattr(model, attribute) for key, attribute in model.proc_params[side].items()}
