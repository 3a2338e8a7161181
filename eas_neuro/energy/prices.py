"""Sets of energy prices, from hardware/prices/ or from the user's own file."""

from pydantic import BaseModel, ConfigDict, Field, model_validator

from eas_neuro import defaults, presets

FOLDER = "hardware/prices"
MJ_PER_PJ = 1e-9


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Price(_Strict):
    pj: float = Field(ge=0, le=1e9, strict=True)
    source: str = Field(min_length=1)


class ChipPrices(_Strict):
    """For the layers that go to the chip. Their fields are in the order of `CHIP_QUANTITIES`."""

    weight_op: Price
    support_op: Price
    update: Price
    spike: Price


class Prices(_Strict):
    """What has no price is free. With `chip`, the other prices are the host's and the ANN's."""

    title: str = Field(min_length=1)
    assumes: str = ""
    extends: str | None = None
    ac: Price | None = None
    mac: Price | None = None
    update: Price | None = None
    spike: Price | None = None
    byte: Price | None = None
    chip: ChipPrices | None = None

    @model_validator(mode="after")
    def _check_complete(self) -> "Prices":
        if self.extends is None and not (self.ac and self.mac):
            raise ValueError('it needs [ac] and [mac], or a line such as extends = "paper"')
        if self.extends is not None and self.extends.lower() not in names():
            raise ValueError(f"extends must be one of {', '.join(names())}, not '{self.extends}'")
        if self.mac and not self.mac.pj:
            raise ValueError("a MAC cannot be free: the ANN would cost nothing")
        return self

    @property
    def host_pj(self) -> list[float]:
        """In the order of `QUANTITIES`."""
        prices = self.ac, self.mac, self.update, self.spike, self.byte
        return [price.pj if price else 0 for price in prices]

    @property
    def figures(self) -> dict[str, Price]:
        """Every price, under its name in the file."""
        chip = {f"chip.{name}": price for name, price in self.chip or ()}
        return {name: price for name, price in self if isinstance(price, Price)} | chip


def names() -> list[str]:
    return sorted(presets.names(FOLDER), key=lambda name: name != defaults.PRICES)


def load_prices(name: str) -> Prices:
    prices = presets.load(FOLDER, name, Prices, "set of prices")
    if prices.extends is None:
        return prices
    inherited = {key: value for key, value in load_prices(prices.extends) if key != "assumes"}
    return Prices(**inherited | {key: getattr(prices, key) for key in prices.model_fields_set})


def every_set(chosen: str) -> tuple[str, dict[str, Prices]]:
    """The chosen set's name, and the packaged sets followed by it if it is the user's own."""
    chosen = chosen.lower() if chosen.lower() in names() else chosen
    return chosen, {name: load_prices(name) for name in dict.fromkeys([*names(), chosen])}
