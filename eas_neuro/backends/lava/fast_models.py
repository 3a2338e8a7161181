"""Replacements for the two of Lava's fixed-point models that are too slow to run a network.

The tests hold each to the model that it replaces.
"""

import numpy as np
from lava.proc.conv.models import PyConvModelFixed
from lava.proc.sparse.models import PyDelaySparseModelBitAcc
from lava.utils.weightutils import determine_sign_mode, truncate_weights
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import spmatrix

from eas_neuro.graph.geometry import merge_groups


class ConvModel(PyConvModelFixed):
    """Lava convolves each pair of channels apart. This is one product of matrices.

    It takes no dilation, which the chip graph never has. Unlike Lava's model, it applies the
    process's `weight_exp`, and drops the bits that the chip's field lacks, as Lava's Dense does.
    """

    rows: np.ndarray | None = None

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)
        if self.rows is None:  # In float64, which is exact here and has BLAS.
            sign_mode, bits = determine_sign_mode(self.weight), self.num_weight_bits.item()
            held = truncate_weights(self.weight, sign_mode, bits)
            kernels = merge_groups(held, self.groups.item(), 1)[:, ::-1, ::-1]
            self.rows = kernels.reshape(len(kernels), -1).T * 2.0 ** self.weight_exp.item()
        padding = [(side, side) for side in self.padding.tolist()]
        received = self.s_in.recv().astype(np.int32 if self.num_message_bits.item() else bool)
        spikes = np.pad(received.astype(np.float64), [*padding, (0, 0)])
        patches = sliding_window_view(spikes, (*self.weight.shape[1:3], spikes.shape[2]))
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
