"""A profile's tables, the same in a terminal, in Jupyter and in the report."""

from eas_neuro.display import Table, counted, multiple, number, numbers, percent, short_name
from eas_neuro.energy.estimates import EnergyRow, Estimate
from eas_neuro.energy.models import short_title
from eas_neuro.energy.results import EnergyResults
from eas_neuro.targets.loihi2.timing import Timing

Columns = dict[str, list[str]]


def estimates_table(profile: EnergyResults) -> Table:
    """The energy under each energy model, beside the ANN baseline's."""
    estimates = profile.estimates.values()
    energies = [number(each.energy_mj.mean) for each in estimates]
    columns = {
        "Energy model": list(map(short_title, profile.estimates)),
        "SNN mJ" if profile.windows else "SNN mJ, before any spike": energies,
        "ANN mJ": [number(each.ann_energy_mj) for each in estimates],
    }
    if profile.windows:
        columns["SNN / ANN"] = [multiple(each.ratio) for each in estimates]
        columns["SNN takes less"] = [_break_even(each, profile.greatest_rate) for each in estimates]
    return _table(f"Estimated dynamic energy per {profile.unit}", columns)


def operations_table(profile: EnergyResults) -> Table:
    """Operations and energy by stage, in the columns of the paper's energy table."""
    rows = [*profile.used_stages, profile.total]
    unit, size = ("G", 1e9) if profile.total.ann_counts["mac"] >= 1e9 else ("M", 1e6)
    columns = {
        "Stage": [row.name for row in rows],
        f"ANN MAC ({unit})": numbers([row.ann_counts["mac"] / size for row in rows], 5),
        "ANN mJ": numbers([row.ann_energy_mj[profile.prices] for row in rows], 5),
    }
    spiking = _operations(rows, profile, unit, size)
    columns |= {f"SNN {header}": cells for header, cells in spiking.items()}
    return _table(f"Operations and energy by stage, under {profile.energy_model}", columns)


def activity_table(profile: EnergyResults) -> Table:
    """Firing rates, neuron updates and memory traffic by stage."""
    rows = [*profile.used_stages, profile.total]
    columns = {"Stage": [row.name for row in rows], **_activity(rows, profile)}
    return _table("Activity by stage", columns)


def layer_table(profile: EnergyResults) -> Table:
    """Operations, energy and activity for every layer."""
    rows = profile.layers
    columns = {"Layer": [short_name(row.name) for row in rows]}
    if any(row.place for row in rows):
        columns["Device"] = [row.place for row in rows]
    text_columns = len(columns)
    columns |= _operations(rows, profile, "M", 1e6) | _activity(rows, profile)
    title = f"Operations and energy by layer, under {profile.energy_model}"
    return _table(title, columns, text_columns)


def reasons_table(profile: EnergyResults) -> Table:
    """For each layer of a module, whether it costs ACs or MACs, and why."""
    rows = profile.layers
    columns = {
        "Layer": [row.name for row in rows],
        "Counts as": [row.operation for row in rows],
        "Why": [row.reason for row in rows],
    }
    columns |= _operations(rows, profile, "M", 1e6)
    columns["Firing rate"] = [percent(row.firing_rate) for row in rows]
    return _table(f"What each layer costs, under {profile.energy_model}", columns, 3)


def neurobench_table(profile: EnergyResults) -> Table:
    """NeuroBench's metrics, under its own names."""
    metrics = dict(profile.neurobench or {})
    metrics = metrics.pop("SynapticOperations", {}) | metrics
    rows = [
        (name, f"{value:.4f}" if name.endswith("Sparsity") else f"{value:,.0f}")
        for name, value in metrics.items()
    ]
    title = f"NeuroBench's metrics, for {profile.neurobench_scope}"
    return Table(("Metric", "Value"), rows, title=title)


def timing_table(chip: Timing) -> Table:
    """The chip's estimated time and power."""
    rows = [
        ("Time for one window", f"{number(chip.latency_ms)} ms"),
        ("Most windows per second", number(chip.windows_per_s)),
        ("Busiest layer", short_name(chip.busiest)),
        ("Static power", f"{number(chip.static_w)} W"),
        ("Dynamic energy per window", f"{number(chip.dynamic_mj)} mJ"),
        (
            f"With static power, at {number(chip.rate_hz)} windows per second",
            f"{number(chip.total_mj)} mJ",
        ),
        ("Values that the host sends per window", f"{chip.values_in:,}"),
        ("Values that it reads", f"{chip.values_out:,}"),
    ]
    title = f"On {counted(chip.chips, 'Loihi 2 chip')}, without the host"
    return Table(("Quantity", "Estimate"), rows, title=title)


def as_text(table: Table) -> str:
    """A table as plain text, in aligned columns."""
    rows = [table.headers, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.ljust] * table.text_columns + [str.rjust] * len(widths)
    lines = (
        "  ".join(align(x, width) for align, x, width in zip(aligners, row, widths, strict=False))
        for row in rows
    )
    return "\n".join([f"{table.title}:", *lines])


def _break_even(estimate: Estimate, greatest_rate: float) -> str:
    rate = estimate.break_even_rate
    if rate is None or rate >= greatest_rate:
        return "at any firing rate"
    return f"below {percent(rate)} firing" if rate else "at no firing rate"


def _operations(rows: list[EnergyRow], profile: EnergyResults, unit: str, size: float) -> Columns:
    """The AC, MAC and energy columns. Without a window, the ACs are unknown."""
    acs = _counts(rows, "ac", size) if profile.windows else ["-"] * len(rows)
    energies = numbers([row.energy_mj[profile.prices].mean for row in rows])
    return {
        f"AC ({unit})": acs,
        f"MAC ({unit})": _counts(rows, "mac", size, 5),
        "mJ" if profile.windows else "mJ, if silent": energies,
    }


def _activity(rows: list[EnergyRow], profile: EnergyResults) -> Columns:
    if not profile.windows:
        return {"Updates (M)": _counts(rows, "updates", 1e6)}
    energies = [row.energy_mj[profile.prices] for row in rows]
    return {
        "Firing rate": [percent(row.firing_rate) for row in rows],
        "Updates (M)": _counts(rows, "updates", 1e6),
        "Spikes (M)": _counts(rows, "spikes", 1e6),
        "Memory (MB)": _counts(rows, "bytes", 1e6),
        "SD mJ": numbers([energy.std for energy in energies], 2),
        "Worst mJ": numbers([energy.worst for energy in energies]),
    }


def _counts(rows: list[EnergyRow], quantity: str, size: float, digits: int = 4) -> list[str]:
    return numbers([row.counts[quantity].mean / size for row in rows], digits)


def _table(title: str, columns: Columns, text_columns: int = 1) -> Table:
    return Table(list(columns), list(zip(*columns.values(), strict=True)), text_columns, title)
