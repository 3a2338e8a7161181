"""Energy models, from hardware/prices/ or from the user's own file."""

from pathlib import PurePath

from pydantic import BaseModel, ConfigDict, Field, model_validator

from eas_neuro import defaults, presets

FOLDER = "hardware/prices"
MJ_PER_PJ = 1e-9


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class OperationEnergy(_Strict):
    """The energy of one operation in picojoules, and where that figure comes from."""

    pj: float = Field(ge=0, le=1e9, strict=True)
    source: str = Field(min_length=1)


class ChipEnergies(_Strict):
    """The energy per operation on a chip, in the order of `CHIP_QUANTITIES`."""

    weight_op: OperationEnergy
    support_op: OperationEnergy
    update: OperationEnergy
    spike: OperationEnergy


class EnergyModel(_Strict):
    """The energy of each kind of operation. An operation that is left out takes no energy.

    With `chip`, the other energies are the host's and the ANN baseline's.
    """

    title: str = Field(min_length=1)
    assumes: str = ""
    extends: str | None = None
    ac: OperationEnergy | None = None
    mac: OperationEnergy | None = None
    update: OperationEnergy | None = None
    spike: OperationEnergy | None = None
    byte: OperationEnergy | None = None
    chip: ChipEnergies | None = None

    @model_validator(mode="after")
    def _check_complete(self) -> "EnergyModel":
        if self.extends is None and not (self.ac and self.mac):
            raise ValueError('it needs [ac] and [mac], or a line such as extends = "paper"')
        if self.extends is not None and self.extends.lower() not in names():
            raise ValueError(f"extends must be one of {', '.join(names())}, not '{self.extends}'")
        if self.mac and not self.mac.pj:
            raise ValueError("a MAC cannot be free: the ANN baseline would take no energy")
        return self

    @property
    def host_pj(self) -> list[float]:
        """The picojoules per operation off the chip, in the order of `QUANTITIES`."""
        energies = self.ac, self.mac, self.update, self.spike, self.byte
        return [energy.pj if energy else 0 for energy in energies]

    @property
    def figures(self) -> dict[str, OperationEnergy]:
        """Every energy per operation, under its name in the file."""
        chip = {f"chip.{name}": energy for name, energy in self.chip or ()}
        return {name: energy for name, energy in self if isinstance(energy, OperationEnergy)} | chip


def short_title(name: str) -> str:
    """A packaged model's name, or that of the user's file without its folders."""
    return PurePath(name).name


def names() -> list[str]:
    """The names of the packaged energy models, with the default first."""
    return sorted(presets.names(FOLDER), key=lambda name: name != defaults.ENERGY_MODEL)


def load_energy_model(name: str) -> EnergyModel:
    """Read a packaged energy model or a TOML file, and fill in what it inherits."""
    model = presets.load(FOLDER, name, EnergyModel, "energy model")
    if model.extends is None:
        return model
    inherited = {key: value for key, value in load_energy_model(model.extends) if key != "assumes"}
    return EnergyModel(**inherited | {key: getattr(model, key) for key in model.model_fields_set})


def load_energy_models(chosen: str) -> tuple[str, dict[str, EnergyModel]]:
    """Read the packaged energy models, and the chosen one if it is the user's own file.

    Returns:
        The key under which the chosen one is found, and all the energy models by key.
    """
    chosen = chosen.lower() if chosen.lower() in names() else chosen
    return chosen, {name: load_energy_model(name) for name in dict.fromkeys([*names(), chosen])}


def without_chips(models: dict[str, EnergyModel]) -> dict[str, EnergyModel]:
    """The energy models that need no network to be mapped to a chip."""
    return {name: model for name, model in models.items() if not model.chip}
