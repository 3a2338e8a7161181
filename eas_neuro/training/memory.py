"""How much memory a training step needs, and so how many samples it can take at once."""

import copy
import math

import torch
from torch import Tensor

from eas_neuro.backends.cuda.device import cudnn_benchmark
from eas_neuro.models.config import SIDE_MULTIPLE
from eas_neuro.models.network import Network
from eas_neuro.training.loss import run

# The rest is for the optimizer, the loss, the backward pass, cuDNN and fragmentation.
_USABLE = 0.8
_TRIAL_SIDE = 2 * SIDE_MULTIPLE


def samples_that_fit(network: Network, bfloat16: bool, free_bytes: int) -> int:
    return max(int(_USABLE * free_bytes / bytes_a_sample(network, bfloat16)), 1)


def bytes_a_sample(network: Network, bfloat16: bool) -> float:
    """Estimate the memory that the forward pass keeps for each sample of a batch.

    It grows with the pixels, so two trials on a small input are enough to tell.
    """
    trial = copy.deepcopy(network).train()
    with cudnn_benchmark(False):
        one_more = _held(trial, 2, bfloat16) - _held(trial, 1, bfloat16)
    return one_more * math.prod(network.config.input.input_size) / _TRIAL_SIDE**2


def _held(network: Network, samples: int, bfloat16: bool) -> int:
    """The bytes of the layers' outputs, and of the tensors saved for the backward pass."""
    settings = network.config.input
    shape = samples, settings.Tm, settings.in_dim, _TRIAL_SIDE, _TRIAL_SIDE
    bins, saved = next(network.parameters()).new_zeros(shape), list[Tensor]()
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
        outputs = run(network, bins, bfloat16)
    storages = [tensor.untyped_storage() for tensor in (bins, *saved, *outputs.values())]
    saved.clear()  # The graph holds this list's hook, which would make a cycle.
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
