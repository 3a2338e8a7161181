"""Choosing a command's model and events, and telling the user which were taken."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from eas_neuro.api.exporting import CHECKPOINT_SUFFIXES
from eas_neuro.api.outputs import BUNDLE_SUFFIXES, NETWORK_SUFFIXES
from eas_neuro.bundle import SUFFIX, Model, is_bundle
from eas_neuro.cli.console import notice
from eas_neuro.cli.options import AS_STATED, Reading
from eas_neuro.errors import UserError
from eas_neuro.events import Split
from eas_neuro.files import check_output
from eas_neuro.runtime.demo import DEMO_CHECKPOINT, export_demo
from eas_neuro.runtime.inputs import Data, open_input
from eas_neuro.runtime.models import open_model, with_task_for
from eas_neuro.settings import parse_assignments


@dataclass(frozen=True)
class Inputs:
    """A command's model and events. `synthetic` events come from no camera."""

    model: Model
    model_path: Path
    source: Data
    synthetic: bool

    @property
    def model_option(self) -> tuple[str | Path, ...]:
        return model_option(self.model_path)


def model_option(path: Path) -> tuple[str | Path, ...]:
    """The arguments that give another command the same model. The packaged demo needs none."""
    return () if path == DEMO_CHECKPOINT else ("-m", path)


def repeated(assignments: Iterable[str] | None, reading: Reading = AS_STATED) -> list[str]:
    """The user's `--set` and reading options, for the next command to repeat."""
    words = [word for each in assignments or () for word in ("--set", each)]
    for name, value in reading.items():
        words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def choose_model(
    path: Path | None, assignments: Iterable[str] | None = None, *, or_demo: bool = False
) -> tuple[Model, Path]:
    """Open the model at `path`, or else this folder's. With `or_demo`, the demo may stand in."""
    overrides = parse_assignments(assignments or ())
    path = path or _bundle_here()
    if path is None:
        if not or_demo:
            raise UserError(
                "There is no model in this folder. Give one with -m. To try the packaged demo, "
                "run `eas-neuro demo`, then give -m eas-neuro-demo/demo.eas.h5."
            )
        notice("Model: the packaged demo, since this folder has no model.")
        return open_model(export_demo(), overrides), DEMO_CHECKPOINT
    model = open_model(path, overrides)
    if not model.quantized:
        notice(f"Model: {path} is a checkpoint, so it runs in float.")
    return model, path


def _bundle_here() -> Path | None:
    """The one bundle in this folder, or None if it holds no model of any kind."""
    files = sorted(Path().glob("[!.]*"))
    bundles = [path for path in files if path.name.lower().endswith(SUFFIX)]
    if len(bundles) > 1:
        names = ", ".join(map(str, bundles))
        raise UserError(f"This folder has several bundles. Choose one with -m: {names}")
    if bundles:
        notice(f"Model: {bundles[0]}, the only bundle in this folder.")
        return bundles[0]
    for path in (*files, *sorted(Path().glob("*/best_ckpt.pth"))):
        name = shlex.quote(str(path))
        # An archive of data ends in .tar too, so only names such as F.pth.tar count.
        if Path(path.name.lower().removesuffix(".tar")).suffix in (
            *CHECKPOINT_SUFFIXES,
            *NETWORK_SUFFIXES,
        ):
            raise UserError(f"This folder has no bundle. Make one with: eas-neuro export {name}")
        if path.suffix.lower() in BUNDLE_SUFFIXES and path.is_file() and is_bundle(path):
            raise UserError(f"No name in this folder ends in {SUFFIX}. Give -m {name}")
    return None


def choose(
    model: Path | None,
    events: Path | None,
    *,
    reading: Reading = AS_STATED,
    assignments: Iterable[str] | None = None,
    outputs: Iterable[Path | None] = (),
) -> Inputs:
    """Open a command's inputs, and refuse `outputs` that would replace them or each other."""
    written = [path for path in outputs if path]
    for index, path in enumerate(written):
        check_output(path, model, events, *written[:index])
    check_events(events, reading)
    chosen, model_path = choose_model(model, assignments, or_demo=events is None)
    source = open_input(chosen, events, **reading) if events else None
    for path in written:
        check_output(path, model_path, *(source.files if source else ()))
    if source is not None:
        notice(f"Sensor: {source.sensor}, from {source.sensor_source}.")
        if isinstance(source, Split):
            notice(f"Windows: {describe_windows(source)}.")
        return Inputs(with_task_for(chosen, source), model_path, source, synthetic=False)
    sample = chosen.sample
    advice = " It is synthetic: give a recording for real figures." if sample.synthetic else ""
    notice(f"Events: the model's stored sample, {sample.name}.{advice}")
    return Inputs(chosen, model_path, sample.recording(), sample.synthetic)


def describe_windows(split: Split) -> str:
    if split.task == "classification":
        return f"one for each of {len(split):,} samples"
    return f"one at each of {len(split):,} label times"


def check_events(path: Path | None, reading: Reading) -> None:
    if path is None and reading:
        option = next(iter(reading)).replace("_", "-")
        raise UserError(f"--{option} describes a recording, and none was given.")
    if path and is_bundle(path):
        # The HDF5 reader would find its sample, and another model would run on that.
        raise UserError(f"{path} is a bundle, not a recording. A model goes after -m.")
