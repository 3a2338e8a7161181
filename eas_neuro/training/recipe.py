"""How to train. A preset in models/ holds a recipe's fields beside the network's settings."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError

from eas_neuro import presets
from eas_neuro.arithmetic import MIN_WEIGHT_BITS, WEIGHT_BITS
from eas_neuro.errors import UserError, explain
from eas_neuro.models import SETTING_NAMES
from eas_neuro.settings import MODEL_PRESET, canonical

Share = Annotated[float, Field(ge=0, le=1)]
_WARM_UP = 0.02


class Recipe(BaseModel):
    """How a network is trained: for how long, by what optimizer, and with what augmentation.

    The defaults are the paper's, for Gen1. docs/training.md describes each field.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # The budget: `minutes` or `steps`, whichever ends first, or without either `max_epoch`.
    minutes: float | None = Field(None, gt=0)
    steps: int | None = Field(None, ge=1)
    max_epoch: float = Field(30, gt=0)
    validations: int = Field(10, ge=1)
    keep: Literal["best", "last"] = "best"
    seed: int = Field(0, ge=0, lt=2**63)

    batch_size: int = Field(64, ge=1, le=4096)
    optimizer: Literal["adam", "muon"] = "adam"
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.05, ge=0, le=1)  # Muon's. Adam has none.
    scheduler: Literal["fixed", "cosine"] = "fixed"
    ema_decay: Share = 0.9999
    # Mixed precision: `bfloat16` on a CPU, and `amp` on a GPU.
    bfloat16: bool = False
    amp: bool = True
    # The most samples in one pass of a process. Without it, a GPU takes as many as fit.
    micro_batch: int | None = Field(None, ge=1)
    # As in YOLOX, this last share of the budget has no mosaic, and adds an L1 loss on boxes.
    finish: Share = 0.03
    always_l1: bool = False
    # Whether that share keeps the batch norms' statistics from the mosaics. Whole windows of sparse
    # scenes have quite other ones, and by then the learning rate is too low to adapt to them.
    freeze_norms: bool = False

    flip_prob: Share = 0.5
    zoom_prob: Share = 0.5
    zoom_min: float = Field(1, ge=0.1, le=1)
    zoom_max: float = Field(1.5, ge=1, le=10)
    stretch: float = Field(1, ge=1, le=2)
    # A window moves by up to this share of its size. Its counts scale by up to this factor.
    shift: float = Field(0, ge=0, le=0.5)
    contrast: float = Field(1, ge=1, le=10)
    mosaic_prob: Share = 0

    bits: int | None = Field(None, ge=MIN_WEIGHT_BITS, le=WEIGHT_BITS)
    # This last share of the budget trains through the quantization to `bits`.
    quantized: float = Field(1, gt=0, le=1)
    spike_penalty: float = Field(0, ge=0)
    # The share of each label's class target that a teacher decides, where there is one.
    distillation: Share = 0.25

    def progress(self, step: int, seconds: float, windows: int) -> float:
        """The share of the budget that is spent, on a training set of that many windows."""
        if self.minutes is None and self.steps is None:
            return min(step * self.batch_size / (self.max_epoch * windows), 1)
        spent = step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf)
        return min(max(spent), 1)

    def learning_rate(self, progress: float) -> float:
        """The rate at this share of the budget."""
        if self.scheduler == "fixed":
            return self.lr
        warmth = min(0.1 + progress / _WARM_UP, 1)
        return self.lr * warmth * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)

    def finishing(self, progress: float) -> bool:
        """Whether this share of the budget is in the last phase, which has no mosaics."""
        return progress >= 1 - self.finish

    def quantizing(self, progress: float) -> bool:
        """Whether training is quantization-aware at this share of the budget."""
        return bool(self.bits) and progress >= 1 - self.quantized


def read_preset(name: str) -> dict[str, Any]:
    """Read the settings and the recipe of a packaged preset, or of a TOML file."""
    return presets.load("models", name, RootModel[dict[str, Any]], "model").root


def separate(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Divide flat values into the network's settings and the recipe's fields."""
    values = canonical(values, [*SETTING_NAMES, *Recipe.model_fields, MODEL_PRESET])
    fields = {key: values.pop(key) for key in Recipe.model_fields if key in values}
    return values, fields


def make_recipe(fields: Mapping[str, Any]) -> Recipe:
    """Make a recipe of fields as users give them. A wrong one raises a `UserError`."""
    try:
        return Recipe.model_validate(
            {key: v.lower() if isinstance(v, str) else v for key, v in fields.items()}
        )
    except ValidationError as error:
        raise UserError(explain(error)) from error
