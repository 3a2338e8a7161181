"""A chip graph's parts as Lava's built-in processes."""

from typing import Any

import numpy as np
from lava.magma.core.process.process import AbstractProcess
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import DelaySparse, Sparse
from lava.utils.weightutils import determine_sign_mode, optimize_weight_bits
from numpy.typing import NDArray
from scipy import sparse

from eas_neuro.targets.loihi2 import Link, Population, SparseLink
from eas_neuro.targets.loihi2.formats import MESSAGE_BITS


def neurons(population: Population, flat: bool) -> LIF:
    """Make a population's LIF. It is `flat` if no Conv drives it, as a Dense's output is."""
    shape = (population.size,) if flat else population.shape
    fields: dict[str, Any] = {
        name: np.broadcast_to(getattr(population, name).astype(np.int32), population.shape).reshape(
            shape
        )
        for name in ("v", "bias_mant", "bias_exp")
    }
    fields |= {name: getattr(population, name) for name in ("name", "du", "dv", "vth")}
    if not (interval := population.reset_interval):
        return LIF(shape=shape, **fields)
    offset = (population.depth + 1) % interval
    return LIFReset(shape=shape, reset_interval=interval, reset_offset=offset, **fields)


def synapses(connection: Link, source: Population, target: Population) -> AbstractProcess:
    """Make a connection's Conv, Dense, Sparse or DelaySparse."""
    fields = {
        "name": f"{target.name} {connection.purpose} from {source.name}",
        "num_message_bits": message_bits(source),
    }
    if isinstance(connection, SparseLink):
        return _sparse(connection, source, target, fields)
    # Lava puts width before height.
    weights = connection.weights.transpose(0, 2, 1, 3).astype(np.int32)
    if connection.dense:
        packed, formats = _packed(weights.reshape(len(weights), -1), connection.exponent)
        return Dense(weights=packed, **formats, **fields)
    # As in netx files, a Conv's weights hold the first bit of their exponent.
    held = min(connection.exponent, 1)
    return Conv(
        # Lava convolves, where the graph correlates.
        weight=weights[:, ::-1, ::-1] << held,
        weight_exp=connection.exponent - held,
        input_shape=source.shape,
        padding=connection.geometry.padding[::-1],
        stride=connection.geometry.stride[::-1],
        groups=connection.groups,
        num_weight_bits=connection.field_bits,
        **fields,
    )


def message_bits(source: Population) -> int:
    """Lava's `num_message_bits`, which is 0 for plain spikes."""
    return MESSAGE_BITS if source.peak > 1 else 0


def _packed(weights: NDArray, exponent: int) -> tuple[NDArray, dict[str, Any]]:
    """Shift mantissas to the top of their field, as Lava wants, and lower the exponent to match."""
    sign_mode = determine_sign_mode(weights)
    packed = optimize_weight_bits(weights.astype(np.int32), sign_mode)
    return packed.weights, {
        "sign_mode": sign_mode,
        "weight_exp": exponent + packed.weight_exp,
        "num_weight_bits": max(packed.num_weight_bits, 1),
    }


def _sparse(link: SparseLink, source: Population, target: Population, fields: dict) -> Sparse:
    block, formats = _packed(link.weights, link.exponent)
    matrix = sparse.diags(block, dtype=np.int32) if block.ndim == 1 else sparse.coo_matrix(block)
    for axis in (1, 0):
        links = link.pixel_links(axis, target.shape, source.shape)
        matrix = sparse.kron(sparse.coo_matrix(links, dtype=np.int32), matrix, format="coo")
    matrix = sparse.csr_matrix(matrix, dtype=np.int32)
    matrix.eliminate_zeros()
    if not link.delay:
        return Sparse(weights=matrix, **formats, **fields)
    delays = (matrix != 0).astype(int) * link.delay
    return DelaySparse(weights=matrix, delays=delays, max_delay=link.delay, **formats, **fields)
