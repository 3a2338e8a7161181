"""Writing a profile as JSON and as CSV."""

import csv
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from eas_neuro.energy.estimates import EnergyRow, Estimate, Statistic
from eas_neuro.energy.module_profile import ModuleProfile
from eas_neuro.energy.profile import Profile
from eas_neuro.errors import UserError
from eas_neuro.files import replacing
from eas_neuro.settings import as_assignments
from eas_neuro.tasks.files import spreadsheet_text

# With no window these are unknown, which is not the same as zero.
_NEED_SPIKES = ("ac", "spikes", "bytes", "chip_weight_ops", "chip_support_ops", "chip_spikes")
# Scripts look these stages up in a bundle's JSON, so they are there even if they hold no layer.
_LISTED_STAGES: tuple[str, ...] = ("sampler", "backbone", "fpn", "head")


def check_format(path: Path) -> None:
    """Refuse a file name that ends in neither .csv nor .json."""
    if path.suffix.lower() not in (".csv", ".json"):
        raise UserError(f"A profile is written as .csv or .json, and {path.name} is neither.")


def write_profile(
    path: str | Path, profile: Profile, assumed: dict[str, Any] | None = None
) -> None:
    """Write every figure of a profile to a file.

    Args:
        path: The file, which must end in .csv or .json.
        profile: What `eas_neuro.profile` returned.
        assumed: The model's settings that nothing stated, to be recorded beside the figures.

    Raises:
        UserError: The file has another ending, or cannot be written.
    """
    check_format(path := Path(path))
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".json":
            caveat = {"assumed": assumed} if assumed else {}
            json.dump(as_json(profile) | caveat, file, indent=1, allow_nan=False)
            return
        caveat_cell = {"assumed": as_assignments(assumed)} if assumed else {}
        records = [record | caveat_cell for record in _records(profile)]
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)


def as_json(profile: Profile) -> dict[str, Any]:
    """Every figure of a profile, under the keys that docs/energy.md lists."""
    listed, of_module = _LISTED_STAGES, {}
    if isinstance(profile, ModuleProfile):
        listed, of_module = (), {"T": profile.steps, "uncounted": list(profile.uncounted)}
    stages = {name: _empty_row(profile.total, name) for name in listed}
    stages |= {row.name: row for row in profile.stages}
    latency = profile.latency
    ann_stages = {
        row.name: row.ann_counts | {"energy_mj": row.ann_energy_mj[profile.prices]}
        for row in stages.values()
    }
    return {
        "estimate": True,
        "synthetic": profile.synthetic,
        "windows": profile.windows,
        "prices": profile.prices,
        "energy_mj": profile.energy_mj if profile.windows else None,
        "ann_energy_mj": profile.ann_energy_mj,
        "firing_rate": profile.firing_rate if profile.windows else None,
        "stages": {name: _row(row, profile) for name, row in stages.items()},
        "ann_stages": ann_stages,
        "total": _row(profile.total, profile),
        "layers": [
            {"name": row.name, "stage": row.stage, "place": row.place}
            | _cost(row, profile)
            | _row(row, profile)
            for row in profile.layers
        ],
        "estimates": {name: _estimate(each, profile) for name, each in profile.estimates.items()},
        "neurobench": profile.neurobench,
        "chip": asdict(profile.chip) if profile.chip else None,
        "latency": asdict(latency) | {"dominant": latency.dominant} if latency else None,
        "measured": asdict(profile.measured) if profile.measured else None,
        **of_module,
    }


def _empty_row(like: EnergyRow, stage: str) -> EnergyRow:
    zero = Statistic(0.0, 0.0, 0.0)
    return replace(
        like,
        name=stage,
        counts=dict.fromkeys(like.counts, zero),
        energy_mj=dict.fromkeys(like.energy_mj, zero),
        ann_counts=dict.fromkeys(like.ann_counts, 0.0),
        ann_energy_mj=dict.fromkeys(like.ann_energy_mj, 0.0),
    )


def _cost(row: EnergyRow, profile: Profile) -> dict[str, str]:
    """For a module's layer, whether it costs ACs or MACs, and why."""
    cost = {"operation": row.operation, "reason": row.reason}
    return cost if isinstance(profile, ModuleProfile) else {}


def _known(row: EnergyRow, profile: Profile) -> dict[str, Statistic | None]:
    """Each count, and the energy under the chosen energy model."""
    figures = row.counts | {"energy_mj": row.energy_mj[profile.prices]}
    unknown = () if profile.windows else (*_NEED_SPIKES, "energy_mj")
    return {name: None if name in unknown else figure for name, figure in figures.items()}


def _row(row: EnergyRow, profile: Profile) -> dict[str, Any]:
    figures = _known(row, profile)
    return {
        **{name: figure and figure.mean for name, figure in figures.items()},
        "firing_rate": row.firing_rate if profile.windows else None,
        "ann_mac": row.ann_counts["mac"],
        "ann_energy_mj": row.ann_energy_mj[profile.prices],
        "std": {name: figure and figure.std for name, figure in figures.items()},
        "worst": {name: figure and figure.worst for name, figure in figures.items()},
    }


def _estimate(estimate: Estimate, profile: Profile) -> dict[str, Any]:
    observed = {
        "energy_mj": estimate.energy_mj.mean,
        "std_mj": estimate.energy_mj.std,
        "worst_mj": estimate.energy_mj.worst,
        "worst_window": estimate.worst_window,
        "worst_time_us": estimate.worst_time,
        "chip_mj": estimate.chip_mj,
        "host_mj": estimate.host_mj,
        "ratio": estimate.ratio,
        "saving": estimate.saving,
        "break_even_rate": estimate.break_even_rate,
    }
    return {
        "title": estimate.prices.title,
        "assumes": estimate.prices.assumes,
        "prices": {name: each.model_dump() for name, each in estimate.prices.figures.items()},
        "ann_energy_mj": estimate.ann_energy_mj,
        "silent_mj": estimate.silent_mj,
        **(observed if profile.windows else dict.fromkeys(observed)),
    }


def _records(profile: Profile) -> list[dict[str, Any]]:
    """One flat record for each layer, each stage and the total, under every energy model."""
    records = []
    kinds = {"layer": profile.layers, "stage": profile.stages, "total": [profile.total]}
    for kind, row in ((kind, row) for kind, rows in kinds.items() for row in rows):
        record: dict[str, Any] = {
            "kind": kind,
            "name": spreadsheet_text(row.name),
            "stage": spreadsheet_text(row.stage),
            "place": row.place,
            **{key: spreadsheet_text(text) for key, text in _cost(row, profile).items()},
            "windows": profile.windows,
            "synthetic": profile.synthetic,
            "firing_rate": row.firing_rate if profile.windows else None,
        }
        figures = _known(row, profile)
        del figures["energy_mj"]
        for model, energy in row.energy_mj.items():
            figures[f"estimated_mj_{model}"] = energy if profile.windows else None
        for name, figure in figures.items():
            record[name] = figure and figure.mean
            record[f"{name}_std"] = figure and figure.std
            record[f"{name}_worst"] = figure and figure.worst
        record |= {f"ann_{name}": row.ann_counts[name] for name in ("mac", "bytes")}
        record |= {f"ann_estimated_mj_{name}": mj for name, mj in row.ann_energy_mj.items()}
        records.append(record)
    return records
