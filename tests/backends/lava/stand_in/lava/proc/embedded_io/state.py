"""Stand-ins for the adapters that read state. They take only what lava-dl's tutorials give them."""

from eas_neuro.backends.lava import readout


class Read(readout.StateReader):
    def __init__(self, *, shape, interval, offset):
        super().__init__(shape, interval, offset)


class ReadConv(readout.StateReader):
    def __init__(self, *, shape):
        super().__init__(shape)


class ReadModel(readout.StateReaderModel):
    implements_process = Read


class ReadConvModel(readout.StateReaderModel):
    implements_process = ReadConv
