"""Stand-ins for the adapters from the host to the chip. They pass spikes on unchanged."""

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol


class Adapter(AbstractProcess):
    def __init__(self, shape, num_message_bits=0):
        super().__init__(num_message_bits=num_message_bits)
        self.inp, self.out = InPort(shape), OutPort(shape)


class PyToNxAdapter(Adapter): ...


class PyToN3ConvAdapter(Adapter): ...


@implements(protocol=LoihiProtocol)
@requires(CPU)
class Passing(PyLoihiProcessModel):
    inp = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self):
        self.out.send(self.inp.recv())


@implements(proc=PyToNxAdapter)
class PyToNx(Passing): ...


@implements(proc=PyToN3ConvAdapter)
class PyToN3Conv(Passing): ...
