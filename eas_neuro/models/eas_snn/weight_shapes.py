"""The settings that the keys and shapes of an EAS-SNN's weights show."""

import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from eas_neuro.errors import UserError
from eas_neuro.events.spec import CHANNELS_OF_AGGREGATION

if TYPE_CHECKING:
    from torch import Tensor

State = Mapping[str, "Tensor"]

_FOCUS_STEM = r"backbone\.backbone\.stem\.(0\.)?conv\.conv\.weight"
_SPIKING_STEM = r"backbone\.backbone\.stem\.conv\.0\.weight"
# The weights of `split` are never read, and those of `spike_fn patan` shape only gradients.
UNUSED_KEYS = {
    ("split", True): r".*_conv_agg\..*",
    ("spike_fn", "patan"): r".*surrogate_function\.inv_sg\.alpha",
}
_SAMPLER = r"embedding\.(0\.)?"
_SAMPLER_INPUTS = {
    "arsnn": r"input_conv",
    "rsnn": r"input_conv\.layer",
    "snn": r"embedding_conv\.layer",
}
_LAST_SPIKING_STAGE = {
    "full_spike_v2": r"head\.",
    "full_spike": r"backbone\.(?!backbone\.)",
    True: r"backbone\.backbone\.",
}


def architecture_of(state: State) -> dict[str, Any]:
    """What the keys and shapes show, under the names that the authors' log uses."""
    matching, shape = partial(_matching, state), partial(_shape, state)
    spiking_stem = bool(matching(_SPIKING_STEM))
    stem = shape(f"{_FOCUS_STEM}|{_SPIKING_STEM}", "backbone.backbone.stem.0.conv.conv.weight")
    classes = shape(r"head\.cls_preds\.\d\.(0\.)?weight", "head.cls_preds.0.weight")
    units = {m[1] for key in state if (m := re.match(r"backbone\.C3_p4\.m\.(\d+)\.", key))}
    stages = _LAST_SPIKING_STAGE.items()
    shown = {
        "width": stem[0] / 64,
        "depth": round(len(units) / 3, 2) or 0.1,
        "num_classes": classes[0],
        "use_spike": next((name for name, stage in stages if matching(stage + r".*act\.w")), False),
        "spiking_stem": spiking_stem,
    }
    shown |= dict(option for option, keys in UNUSED_KEYS.items() if matching(keys))
    return shown | sampler_of(state, stem[1] if spiking_stem else stem[1] / 4)


def sampler_of(state: State, in_dim: float) -> dict[str, Any]:
    """What the weights show of the sampler and its bins, which have `in_dim` channels."""
    if _matching(state, _SAMPLER + r"inner_net\..*"):
        raise UserError(
            "its sampler (embedding.inner_net) is the deeper one of the authors' ncaltech-rep "
            "branch, which is not supported. That branch's embedding_depth 1 is."
        )
    shown: dict[str, Any] = {"norm": bool(_matching(state, r"embedding\.1\..*")), "in_dim": in_dim}
    if not _matching(state, _SAMPLER + r"[a-z].*"):
        shown["embedding"] = "count"  # The authors' only sampler without weights.
    aggregations = [name for name, n in CHANNELS_OF_AGGREGATION.items() if n == in_dim]
    if len(aggregations) == 1:
        shown["aggregation"] = aggregations[0]
    for name, inputs in _SAMPLER_INPUTS.items():
        if kernels := _matching(state, pattern := rf"{_SAMPLER}{inputs}\.\d+\.weight"):
            size = _shape(state, pattern, "in its sampler")[-1]
            shown |= {"embedding": name, "embedding_depth": len(kernels), "embedding_ksize": size}
    return shown


def _matching(state: State, pattern: str) -> list["Tensor"]:
    return [value for key, value in state.items() if re.fullmatch(pattern, key)]


def _shape(state: State, pattern: str, example: str) -> tuple[int, ...]:
    found = _matching(state, pattern)
    if not found or found[0].ndim != 4:
        raise UserError(f"it is not an EAS-SNN checkpoint: it has no convolution {example}.")
    return found[0].shape
