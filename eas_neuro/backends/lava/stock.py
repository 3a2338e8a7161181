"""A chip graph's parts as Lava's stock processes."""

import numpy as np
from lava.magma.core.process.process import AbstractProcess
from lava.proc.conv.process import Conv
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import DelaySparse, Sparse
from lava.utils.weightutils import determine_sign_mode, optimize_weight_bits
from scipy import sparse

from eas_neuro.targets.loihi2 import Connection, Convolution, Population, Synapses, pixel_links


def neurons(population: Population, period: int) -> LIF:
    fields = {
        name: np.broadcast_to(getattr(population, name), population.shape)
        for name in ("v", "bias_mant", "bias_exp")
    }
    fields |= {name: getattr(population, name) for name in ("name", "shape", "du", "dv", "vth")}
    if population.role != "layer":
        return LIF(**fields)
    return LIFReset(reset_interval=period, reset_offset=(population.depth + 1) % period, **fields)


def synapses(connection: Connection, source: Population, target: Population) -> AbstractProcess:
    name = f"{target.name} {connection.purpose} from {source.name}"
    if isinstance(connection, Convolution):
        return _conv(connection, source, name)
    return _sparse(connection, source, target, name)


def _conv(connection: Convolution, source: Population, name: str) -> Conv:
    # Lava puts width before height, and convolves where torch correlates.
    weight = connection.weights[:, ::-1, ::-1].transpose(0, 2, 1, 3).astype(np.int32)
    return Conv(
        name=name,
        weight=weight,
        input_shape=source.shape,
        padding=weight.shape[1] // 2,
        stride=connection.stride,
        num_weight_bits=connection.bits,
    )


def _sparse(link: Synapses, source: Population, target: Population, name: str) -> Sparse:
    sign_mode = determine_sign_mode(link.weights)
    # Lava wants the mantissas at the top of their field, and the exponent lowered to match.
    packed = optimize_weight_bits(link.weights.astype(np.int32), sign_mode)
    block = packed.weights
    matrix = sparse.diags(block, dtype=np.int32) if block.ndim == 1 else sparse.coo_matrix(block)
    for axis in (1, 0):
        links = pixel_links(target.shape[axis], source.shape[axis], link.reach)
        matrix = sparse.kron(sparse.coo_matrix(links, dtype=np.int32), matrix, format="coo")
    matrix = sparse.csr_matrix(matrix, dtype=np.int32)
    matrix.eliminate_zeros()
    fields = {
        "name": name,
        "weights": matrix,
        "sign_mode": sign_mode,
        "weight_exp": link.exponent + packed.weight_exp,
        "num_weight_bits": packed.num_weight_bits,
    }
    if not link.delay:
        return Sparse(**fields)
    delays = (matrix != 0).astype(int) * link.delay
    return DelaySparse(delays=delays, max_delay=link.delay, **fields)
