"""Watching the convolutions and matrix products that PyTorch runs.

They are caught in PyTorch's dispatcher, so it does not matter how the code spells them: a layer,
`@`, `einsum` and a TorchScript function all arrive here. A `TorchDispatchMode` would see the same,
but it sends every elementwise operation through Python too, and neurons are made of those.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Every call passes this dispatch key, and only functions that create tensors have a kernel for it.
_KEY = torch.DispatchKey.BackendSelect
# An operation can have only one such kernel at a time.
_REGISTERED = threading.Lock()

CONVOLUTION, DENSE, PRODUCT = "convolution", "dense layer", "matrix product"


class Sliding(NamedTuple):
    """How a convolution's kernel moves over its input. A dense layer has no axes to move along."""

    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    dilation: Sequence[int] = ()
    transposed: bool = False
    groups: int = 1


class Contraction(NamedTuple):
    """One call of an operation that multiplies two operands and sums the products.

    Attributes:
        kind: What it is, in words.
        left: A convolution's or a dense layer's input, or a product's left operand. It is None for
            attention weights, which are real numbers and are never built.
        right: The weights, or a product's right operand.
        shape: The shape of the result.
        depth: The number of products in each sum, except for a convolution.
        sliding: A convolution's geometry.
    """

    kind: str
    left: Tensor | None
    right: Tensor
    shape: Sequence[int]
    depth: int = 0
    sliding: Sliding = Sliding()


def _convolution(arguments: Sequence[Any], result: Tensor) -> Iterable[Contraction]:
    x, weights, _, stride, padding, dilation, transposed, _, groups = arguments[:9]
    sliding = Sliding(stride, padding, dilation, transposed, groups)
    return [Contraction(CONVOLUTION, x, weights, result.shape, sliding=sliding)]


def _linear(arguments: Sequence[Any], result: Tensor) -> Iterable[Contraction]:
    x, weights = arguments[:2]
    kind = DENSE if weights.ndim == 2 else PRODUCT
    return [Contraction(kind, x, weights, result.shape, x.shape[-1])]


def _product(first: int, arguments: Sequence[Any], result: Tensor) -> Iterable[Contraction]:
    """A matrix product whose operands are the arguments from `first` on."""
    left, right = arguments[first : first + 2]
    return [Contraction(PRODUCT, left, right, result.shape, left.shape[-1])]


def _summed_products(arguments: Sequence[Any], result: Tensor) -> Iterable[Contraction]:
    _, left, right = arguments[:3]
    return [Contraction(PRODUCT, left, right, result.shape, len(left) * left.shape[-1])]


def _attention(arguments: Sequence[Any], result: Tensor) -> Iterable[Contraction]:
    query, key, value = arguments[:3]
    scores = (*result.shape[:-1], key.shape[-2])
    return [
        Contraction("attention scores", query, key, scores, query.shape[-1]),
        Contraction("attention values", None, value, result.shape, key.shape[-2]),
    ]


_COUNTED: dict[str, Callable[[Sequence[Any], Tensor], Iterable[Contraction]]] = {
    "convolution": _convolution,
    "_convolution": _convolution,
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("addbmm", "addbmm_"), _summed_products),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "vdot", "_int_mm"), partial(_product, 0)),
    **dict.fromkeys(
        ("addmm", "addmm_", "addmv", "addmv_", "baddbmm", "baddbmm_"), partial(_product, 1)
    ),
}
# Without their fused kernels, these call the operations above.
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# These sum many products too, by algorithms whose counts we do not model.
_UNCOUNTED = {
    "bilinear": "a bilinear layer",
    "conv_tbc": "conv_tbc",
    "cdist": "pairwise distances",
    "pdist": "pairwise distances",
    "_grouped_mm": "a grouped matrix product",
    "_scaled_mm": "a scaled matrix product",
    **dict.fromkeys(("_fft_r2c", "_fft_c2r", "_fft_c2c"), "a Fourier transform"),
    **dict.fromkeys(
        (
            *("linalg_solve", "linalg_solve_triangular", "linalg_lstsq", "linalg_inv"),
            *("linalg_pinv", "linalg_svd", "linalg_qr", "linalg_eig", "linalg_eigh"),
            *("linalg_cholesky", "linalg_det", "linalg_matrix_exp"),
        ),
        "a matrix factorization or function",
    ),
}


class OperationWatcher:
    """Reports the operations that the calling thread runs inside `listening()`.

    Args:
        counted: Called with each contraction, and the result of the operation that held it.
        uncounted: Called with a description of each operation that cannot be counted.
    """

    def __init__(
        self, counted: Callable[[Contraction, Tensor], None], uncounted: Callable[[str], None]
    ) -> None:
        self._counted, self._uncounted = counted, uncounted
        self._thread: int | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Put the kernels in the dispatcher, and take them out again."""
        with _REGISTERED:
            library = torch.library.Library("aten", "IMPL")
            # Transformer layers would otherwise run as one fused operation.
            fused = torch.backends.mha.get_fastpath_enabled()
            torch.backends.mha.set_fastpath_enabled(False)
            try:
                for name in (*_COUNTED, *_RECURRENT, *_UNCOUNTED):
                    packet = getattr(torch.ops.aten, name)
                    for overload in {"default", "out", "input", "data"} & {*packet.overloads()}:
                        op = getattr(packet, overload)
                        kernel = partial(self._kernel, name, op)
                        library.impl(op, kernel, _KEY.name, with_keyset=True)
                yield
            finally:
                library._destroy()
                torch.backends.mha.set_fastpath_enabled(fused)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Report operations. Under inference mode they arrive whole, before PyTorch splits them."""
        self._thread = threading.get_ident()
        try:
            with torch.inference_mode():
                yield
        finally:
            self._thread = None

    def _kernel(self, name: str, op: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
        keys, thread = keys.remove(_KEY), self._thread
        if thread != threading.get_ident():
            return op.redispatch(keys, *arguments, **options)
        if name in _RECURRENT:
            with _unfused():
                return op.redispatch(keys, *arguments, **options)
        # The operations that this one is made of must not be counted again.
        self._thread = None
        try:
            result = op.redispatch(keys, *arguments, **options)
            if name in _UNCOUNTED:
                self._uncounted(_UNCOUNTED[name])
            elif any(x.is_nested for x in arguments[:3] if isinstance(x, Tensor)):
                self._uncounted("a product of nested tensors")
            else:
                for contraction in _COUNTED[name](arguments, result):
                    if math.prod(contraction.shape) and contraction.right.numel():
                        self._counted(contraction, result)
            return result
        finally:
            self._thread = thread


@contextmanager
def _unfused() -> Iterator[None]:
    """Turn off the libraries that run a whole recurrent layer as one operation."""
    mkldnn, cudnn = torch.backends.mkldnn, torch.backends.cudnn
    enabled = mkldnn.enabled, cudnn.enabled
    mkldnn.enabled = cudnn.enabled = False  # type: ignore[assignment]
    try:
        yield
    finally:
        mkldnn.enabled, cudnn.enabled = enabled
