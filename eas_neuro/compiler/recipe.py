"""Quantization recipes, such as the presets in export/."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from eas_neuro import presets
from eas_neuro.arithmetic import MIN_WEIGHT_BITS, WEIGHT_BITS
from eas_neuro.errors import UserError

Width = Annotated[int, Field(ge=MIN_WEIGHT_BITS, le=WEIGHT_BITS)]


class QuantizationRecipe(BaseModel):
    """The widths of a network's weights.

    `bits` is for the layers on the chip, and `layer_bits` overrides it for those whose names match
    a pattern. `ann_bits` is for the host head. Calibration uses up to `calibration_windows`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    bits: Width | None = None
    layer_bits: dict[str, Width] = {}
    ann_bits: Literal[8, 32] = 8
    calibration_windows: int = Field(default=32, ge=1, le=10_000)

    def check_patterns(self, names: Sequence[str]) -> None:
        """Refuse a pattern in `layer_bits` that matches none of these names."""
        for pattern in self.layer_bits:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise UserError(f"The recipe's pattern '{pattern}' matches no layer.")

    def widths(self, otherwise: int) -> Callable[[str], int]:
        """Give a function from a layer's name to its bits, which default to `otherwise`."""

        def width(name: str) -> int:
            matches = (bits for key, bits in self.layer_bits.items() if fnmatchcase(name, key))
            return next(matches, self.bits or otherwise)

        return width


def load_recipe(name: str, bits: int | None = None) -> QuantizationRecipe:
    """Read a packaged recipe by its name, or a TOML file. `bits` replaces the recipe's own."""
    recipe = presets.load("export", name, QuantizationRecipe, "recipe")
    if bits is None:
        return recipe
    if bits not in range(MIN_WEIGHT_BITS, WEIGHT_BITS + 1):
        raise UserError(f"bits must be from {MIN_WEIGHT_BITS} to {WEIGHT_BITS}, not {bits}.")
    return recipe.model_copy(update={"bits": int(bits)})
