"""A profile as tables and sentences, the same in a terminal and in the page."""

import math

from eas_neuro.display import Table
from eas_neuro.energy.ledger import Estimate, Row
from eas_neuro.energy.stages import short_name
from eas_neuro.runtime.profiling import Profile

SYNTHETIC = "The events are synthetic. Give a recording for figures that describe your own scenes."
COMPARISON = "The ANN is the same detector run once, with no sampler, as in the paper."
NEUROBENCH_SCOPE = "NeuroBench's metrics, for the layers that both read and send spikes"

Columns = dict[str, list[str]]


def number(value: float, digits: int = 3) -> str:
    return _column([value], digits)[0]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def operations_table(profile: Profile) -> Table:
    """The columns of the paper's energy table."""
    rows = [*profile.stages, profile.total]
    unit, size = ("G", 1e9) if profile.total.ann_counts["mac"] >= 1e9 else ("M", 1e6)
    columns = {
        "Stage": [row.name for row in rows],
        f"ANN MAC ({unit})": _column([row.ann_counts["mac"] / size for row in rows], 5),
        "ANN mJ": _column([row.ann_energy_mj[profile.prices] for row in rows], 5),
    }
    spiking = _operations(rows, profile, unit, size)
    return _table(columns | {f"SNN {header}": cells for header, cells in spiking.items()})


def activity_table(profile: Profile) -> Table:
    rows = [*profile.stages, profile.total]
    return _table({"Stage": [row.name for row in rows], **_activity(rows, profile)})


def layer_table(profile: Profile) -> Table:
    rows = profile.layers
    names = {"Layer": [short_name(row.name) for row in rows], "On": [row.place for row in rows]}
    columns = names | _operations(rows, profile, "M", 1e6) | _activity(rows, profile)
    return _table(columns, text_columns=2)


def _operations(rows: list[Row], profile: Profile, unit: str, size: float) -> Columns:
    """With no window, ACs are unknown."""
    acs = _counts(rows, "ac", size) if profile.windows else ["-"] * len(rows)
    energies = _column([row.energy_mj[profile.prices].mean for row in rows])
    return {
        f"AC ({unit})": acs,
        f"MAC ({unit})": _counts(rows, "mac", size, 5),
        "mJ" if profile.windows else "mJ, if silent": energies,
    }


def _activity(rows: list[Row], profile: Profile) -> Columns:
    if not profile.windows:
        return {"Updates (M)": _counts(rows, "updates", 1e6)}
    energies = [row.energy_mj[profile.prices] for row in rows]
    return {
        "Firing": [percent(row.firing_rate) for row in rows],
        "Updates (M)": _counts(rows, "updates", 1e6),
        "Spikes (M)": _counts(rows, "spikes", 1e6),
        "Memory (MB)": _counts(rows, "bytes", 1e6),
        "SD mJ": _column([energy.std for energy in energies], 2),
        "Worst mJ": _column([energy.worst for energy in energies]),
    }


def _counts(rows: list[Row], quantity: str, size: float, digits: int = 4) -> list[str]:
    return _column([row.counts[quantity].mean / size for row in rows], digits)


def _column(values: list[float], digits: int = 4) -> list[str]:
    """All to the decimals that give the largest so many significant digits."""
    decimals = max(digits - 1 - math.floor(math.log10(max(values) or 1)), 0)
    return [f"{value:,.{decimals}f}" if value else "0" for value in values]


def _table(columns: Columns, text_columns: int = 1) -> Table:
    return Table(list(columns), list(zip(*columns.values(), strict=True)), text_columns)


def neurobench_table(profile: Profile) -> Table:
    metrics = dict(profile.neurobench or {})
    metrics = metrics.pop("SynapticOperations", {}) | metrics
    return Table(
        ("Metric", "Value"),
        [
            (name, f"{value:.4f}" if name.endswith("Sparsity") else f"{value:,.0f}")
            for name, value in metrics.items()
        ],
    )


def verdict(estimate: Estimate, profile: Profile) -> str:
    """One line that sets the spiking network beside the ANN, and calls both estimates."""
    energy, ann = number(estimate.energy_mj.mean), number(estimate.ann_energy_mj)
    if not profile.windows:
        return f"estimate of {energy} mJ before any spike, and {ann} mJ as an ANN."
    if estimate.chip_mj is not None and estimate.host_mj is not None:
        shares = f" (chip {number(estimate.chip_mj)}, host {number(estimate.host_mj)})"
    else:
        shares = ""
    return f"estimate of {energy} mJ{shares}, {ratio(estimate)} ({ann}). {break_even(estimate)}"


def ratio(estimate: Estimate) -> str:
    if estimate.saving >= 1:
        return f"{estimate.saving:.2f} times less than the ANN"
    return f"{1 / estimate.saving:.2f} times as much as the ANN"


def break_even(estimate: Estimate) -> str:
    rate = estimate.break_even_rate
    if rate is None:
        return "It does not depend on firing."
    if rate == 0:
        return "It costs more at any firing rate."
    if rate >= 1:
        return "Spiking pays at any firing rate."
    return f"Spiking pays below {percent(rate)} firing."
