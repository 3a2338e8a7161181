"""Chips and boards, from hardware/ or from the user's own files."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field

from eas_neuro import presets

FOLDER = "hardware/boards"
Described = TypeVar("Described", bound="_Described")


class _Described(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str = ""
    source: str = ""


class Chip(_Described):
    """The resources of a Loihi 2. A file that leaves out time or power gets Intel's figures."""

    cores: int = Field(ge=1, strict=True)
    neurons_per_core: int = Field(ge=1, strict=True)
    synapse_words_per_core: int = Field(ge=1, strict=True)
    word_bits: int = Field(64, ge=8, strict=True)
    static_w: float = Field(0.232, ge=0, strict=True)
    ns_per_operation: float = Field(1.02, gt=0, strict=True)


class Board(_Described):
    """A number of chips. `chip` is a packaged chip's name, or a TOML file beside the board's."""

    chips: int = Field(ge=1, strict=True)
    chip: str = "loihi2"


def load_board(name: str) -> tuple[Board, Chip]:
    """Read a packaged board by its name, or a TOML file, and the chip that it names."""
    board = presets.load(FOLDER, name, Board, "board")
    own_chip = board.chip.lower().endswith(".toml")
    chip_name = str(Path(name).parent / board.chip) if own_chip else board.chip
    chip = presets.load("hardware/chips", chip_name, Chip, "chip")
    return _titled(board, name), _titled(chip, board.chip)


def _titled(described: Described, name: str) -> Described:
    return described.model_copy(update={"title": described.title or Path(name).stem})
