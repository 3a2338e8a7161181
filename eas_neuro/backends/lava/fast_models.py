"""Replacements for the two of Lava's fixed-point models that are too slow to run a network.

The tests hold each to the model that it replaces.
"""

import numpy as np
from lava.proc.conv.models import PyConvModelFixed
from lava.proc.sparse.models import PyDelaySparseModelBitAcc
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import spmatrix


class ConvModel(PyConvModelFixed):
    """Lava convolves each pair of channels apart. This is one product of matrices.

    It takes one group and no dilation, which is all that the chip graph has. It applies the
    process's `weight_exp`, which Lava's model ignores.
    """

    rows: np.ndarray | None = None

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)
        if self.rows is None:  # In float64, which is exact here and has BLAS.
            kernels = self.weight[:, ::-1, ::-1].reshape(len(self.weight), -1)
            self.rows = kernels.T * 2.0 ** self.weight_exp.item()
        padding = [(side, side) for side in self.padding.tolist()]
        received = self.s_in.recv().astype(np.int32 if self.num_message_bits.item() else bool)
        spikes = np.pad(received.astype(np.float64), [*padding, (0, 0)])
        patches = sliding_window_view(spikes, self.weight.shape[1:])
        patches = patches[:: self.stride[0], :: self.stride[1]]
        currents = (patches.reshape(-1, len(self.rows)) @ self.rows).astype(np.int32)
        self.a_buf: np.ndarray = self.clamp_precision(currents.reshape(self.a_buf.shape))


class DelaySparseModel(PyDelaySparseModelBitAcc):
    """Lava rebuilds its matrix of delayed weights at every step. This builds it once."""

    matrix: spmatrix = None

    def get_delay_wgts_mat(self, weights: spmatrix, delays: spmatrix, max_delay: int) -> spmatrix:
        if self.matrix is None:
            self.matrix = super().get_delay_wgts_mat(weights, delays, max_delay)
        return self.matrix
