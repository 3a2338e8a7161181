"""Imports a changed EAS-SNN in the authors' classes: their sampler, any layers, and YOLOX's boxes.

The sampler indexes by its own spikes and the head's decoding mixes pixels, so a pass cannot show
either. They are built from their settings, and then checked like the rest.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eas_neuro import graph as op
from eas_neuro.bundle.samples import synthetic_sample
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec
from eas_neuro.frontends.pytorch.adapters.base import NeuronAdapter, tensors_in
from eas_neuro.frontends.pytorch.interface import Interface
from eas_neuro.frontends.pytorch.obstacles import Unsupported, Untraceable
from eas_neuro.frontends.pytorch.tape import BATCH, digest
from eas_neuro.frontends.pytorch.tracing import Tracer
from eas_neuro.models import SETTING_NAMES, ModelConfig
from eas_neuro.models.eas_snn import ChangedEasSnnConfig, live
from eas_neuro.models.eas_snn.recorded_settings import settle
from eas_neuro.models.eas_snn.weight_shapes import sampler_of
from eas_neuro.models.exporting import provenance_of
from eas_neuro.models.layers import PREDICTIONS, ROWS, SAMPLER, SLICES
from eas_neuro.models.weights import Weights
from eas_neuro.settings import MODEL_PRESET, canonical

_STAGES = {SLICES: SAMPLER, "backbone.backbone": "backbone", "backbone": "fpn"}


def is_eas_snn(module: nn.Module) -> bool:
    """Whether it has the sampler and the predictors of the authors' classes."""
    parts = dict(module.named_modules()).keys()
    return parts >= {SLICES, *(f"head.{kind}_preds.0" for kind in PREDICTIONS)}


def needs_example(module: nn.Module, overrides: Mapping[str, Any]) -> bool:
    """Whether a module cannot be traced without one. An EAS-SNN can, if its size is set."""
    if not is_eas_snn(module) or type(module).forward is nn.Module.forward:
        return True
    return (
        canonical(overrides, [*SETTING_NAMES, MODEL_PRESET])
        .keys()
        .isdisjoint({"input_size", MODEL_PRESET})
    )


def synthetic_bins(spec: InputSpec) -> NDArray:
    """Give one window of made-up events, as [1, Tm, C, H, W]."""
    *_, frame = islice(synthetic_sample(spec).recording().frames(spec), 4)
    return frame.bins()[None]


def sampler_name(module: nn.Module) -> str:
    """Name the sampler, which is the first of two modules if batch norm follows it."""
    listed = isinstance(module.get_submodule(SLICES), nn.ModuleList | nn.Sequential)
    return f"{SLICES}.0" if listed else SLICES


def decode_in_inference(copy: nn.Module) -> None:
    """Make a copy of the authors' module give boxes, even if it is set up for ONNX export."""
    head = dict(copy.named_children()).get("head")
    if hasattr(head, "decode_in_inference"):
        vars(head)["decode_in_inference"] = True


class EasSnnInterface(Interface):
    """The interface of the authors' classes, from bins to YOLOX's rows."""

    takes = "The authors' classes take [N, Tm, C, H, W]."
    profiling = "call eas_neuro.profile(module, batches, batch_axis=0, T=module.nb_steps)"

    def __init__(
        self, module: nn.Module, example: NDArray | None, overrides: Mapping[str, Any]
    ) -> None:
        head: Any = module.get_submodule("head")
        self.name, self.overrides = type(module).__name__, dict(overrides)
        *_, last = head.cls_preds[0].parameters()
        if example is not None and example.ndim not in (5, 6):
            raise UserError(f"The example has the shape {list(example.shape)}. {self.takes}")
        channels = _channels(overrides) if example is None else example.shape[-3]
        self.shown = sampler_of(module.state_dict(), channels)
        self.shown |= {"architecture": "custom", "num_classes": len(last)}
        self.recorded = {k: v for k, v in live.settings_of(module).items() if k != "act"}
        if example is None:
            example = synthetic_bins(self._settled()[0].input)
        # The authors' loaders give an axis for slices of a stream, between the batch and the bins.
        self.windows = example.reshape(-1, *example.shape[-4:])
        bins = example.shape[-4]
        if (wanted := self.recorded.get("Tm", bins)) != bins:
            raise UserError(f"The example has {bins} bins, and Tm is {wanted}. {self.takes}")
        self.shown |= {"Tm": bins, "input_size": example.shape[-2:]}
        self._maps: dict[nn.Module, Tensor] = {}

    def label(self, module: str) -> tuple[str, str]:
        """As for a checkpoint, a block's neurons or activation have the block's name."""
        stages = (stage for prefix, stage in _STAGES.items() if module.startswith(prefix))
        return module.removesuffix(".act"), next(stages, "head")

    def as_input(self, windows: NDArray) -> Tensor:
        return torch.tensor(windows)

    def run(self, module: nn.Module, x: Tensor) -> list[Tensor]:
        decode_in_inference(module)
        return list(tensors_in(module(x)))

    def steps(self, counted: int, neurons: Collection[NeuronAdapter]) -> int:
        self.shown["T"] = counted
        return counted

    def begin(self, tracer: Tracer) -> op.Input:
        self.config, self.sources = self._settled()
        self.head: Any = tracer.module.get_submodule("head")
        weights = {key: value.numpy() for key, value in tracer.module.state_dict().items()}
        try:
            start, sampler, *_ = self.config.input_ops(Weights(weights))
        except KeyError as error:
            raise Unsupported(f"has a sampler without the authors' weight {error}") from None

        def sample(name: str, part: nn.Module, bins: Tensor) -> Tensor:
            tape, result = tracer.tape, part.forward(bins)
            windows = tape.place(
                start.name, torch.arange(BATCH * len(self.batch[0])).view(-1, BATCH).T
            )
            if not torch.equal(tape.addresses(bins).flatten(), windows.flatten()):
                raise Unsupported("changes its input before the sampler")
            edge = tape.edges[tape.insert(sampler)]
            slices = result.view(-1, BATCH, *result.shape[-3:])[: edge.steps]
            addresses = tape.place(sampler.name, torch.arange(edge.steps * BATCH))
            if slices.numel() != addresses.numel():
                raise Unsupported(f"has a sampler that gives {list(result.shape)}")
            tape.addresses(slices).copy_(addresses.view(slices.shape))
            if sampler.fires:
                tracer.neurons.passed_on[sampler.name] += slices[:, 0].clone()
            return result

        def keep(part: nn.Module, _: Any, result: Tensor) -> None:
            with tracer.paused():  # The head may go on in place.
                self._maps[part] = tracer.tape.addresses(result).clone()

        tracer.leaf(sampler_name(tracer.module), sample)
        for level in self._levels():
            for predictor in level:
                predictor.register_forward_hook(keep)
        assert isinstance(start, op.Input)
        return start

    def outputs(self, tracer: Tracer, results: Sequence[Tensor]) -> tuple[str, ...]:
        try:
            return (self._rows(tracer, results),)
        except Untraceable as error:
            return tuple(tracer.obstacles.stand_in(y.clone(), [y], error) for y in results)

    def _rows(self, tracer: Tracer, results: Sequence[Tensor]) -> str:
        tape, levels = tracer.tape, list[str]()
        # The head runs as many levels as it has strides and inputs.
        for level in (level for level in self._levels() if level[0] in self._maps):
            maps = []
            for predictor in level:
                name = tape.resolve(self._maps[predictor], 3).name
                if tape.edges[name].steps > 1:
                    name = tape.insert(op.TimeSum(f"{name}.mean", "head", (name,), mean=True))
                maps.append(name)
            levels.append(tape.insert(op.Concat(f"head.level{len(levels)}", "head", tuple(maps))))
        strides = tuple(map(int, self.head.strides[: len(levels)]))
        rows = tape.edges[tape.insert(op.DecodeBoxes(ROWS, "head", tuple(levels), strides))]
        if [y.shape for y in results] != [(BATCH, rows.width, rows.channels)]:
            raise Unsupported("does not return YOLOX's rows of [N, anchors, 5 + classes]")
        return ROWS

    def finish(self, graph: op.Graph) -> FloatNetwork:
        config = self.config
        origin = provenance_of(config, self.name, digest(graph.nodes), self.sources)
        return FloatNetwork(
            graph, config.input, config.task, origin, synthetic_sample(config.input)
        )

    def _levels(self) -> list[tuple[nn.Module, ...]]:
        return list(zip(*(getattr(self.head, f"{x}_preds") for x in PREDICTIONS), strict=False))

    def _settled(self) -> tuple[ModelConfig, dict[str, str]]:
        # Only how events were windowed is left to assume, since the pass is checked.
        recorded = {"the module": self.recorded}
        return settle(ChangedEasSnnConfig, self.shown, self.overrides, recorded, None, "gen1")


def _channels(overrides: Mapping[str, Any]) -> int:
    given = canonical(overrides, [*SETTING_NAMES, MODEL_PRESET])
    return ChangedEasSnnConfig.resolve(
        {"--set": {key: given[key] for key in given.keys() & {"aggregation"}}}
    )[0].input.in_dim
