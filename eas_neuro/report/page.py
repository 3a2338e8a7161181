"""The report: one HTML page that opens with the verdict, needs no script and makes no request."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from shlex import quote

from eas_neuro import defaults
from eas_neuro.api.verification import source_checkpoint
from eas_neuro.bundle import Model
from eas_neuro.display import SYNTHETIC, Displayed, Table, number
from eas_neuro.energy.profile import Profile
from eas_neuro.energy.verdict import LEADING_MODELS
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, Split
from eas_neuro.events.tensors import Tensors
from eas_neuro.files import check_output, replacing
from eas_neuro.report import verdict
from eas_neuro.report.charts import Role
from eas_neuro.report.findings import Accuracy, Findings, accuracy
from eas_neuro.report.observing import observe
from eas_neuro.report.rendering import render
from eas_neuro.report.verdict import Step
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.runtime.inputs import Data, Events, Track, open_data, shared_frames, untracked
from eas_neuro.runtime.models import open_model, shared_classes, with_task_for
from eas_neuro.targets.loihi2.fit import fit

FilePath = str | PathLike[str]


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    """The findings of one model, or of a baseline and then the model that is reported on."""

    models: Sequence[Findings]
    source: Data
    backend: str
    assignments: Sequence[str] = ()
    """The user's `--set` options, which the next commands repeat."""

    @property
    def profile(self) -> Profile:
        return self.models[-1].profile

    def next_steps(self, spell: Callable[[str], str] = quote) -> list[Step]:
        data = "DATA"
        if isinstance(self.source, Split) and (self.source.folder.parent / "train").is_dir():
            data = str(self.source.folder.parent)
        return verdict.next_steps(self.models[-1], data, spell, self.assignments)

    def summary(self) -> str:
        steps = enumerate(self.next_steps())
        commands = (f"{'Then' if index else 'Next'}: {step.command}" for index, step in steps)
        return "\n".join([self.verdict(), *commands])

    def side_by_side(self) -> Table:
        """Each model's score, cores and energy."""
        rows = [
            (
                each.name,
                f"{scores.value:.3f}" if (scores := each.accuracy.scores) else "-",
                f"{each.fit.cores:,}",
                *(number(each.profile.estimates[x].energy_mj.mean) for x in LEADING_MODELS),
            )
            for each in self.models
        ]
        return Table(("Model", "Score", "Cores", *(f"mJ, {x}" for x in LEADING_MODELS)), rows)

    def verdict(self) -> str:
        """The page's first screen, as text."""
        clauses = "".join(words for words, _ in verdict.headline(self.models))
        lines = [f"{self.models[-1].name} {clauses}."]
        *cards, _, _ = verdict.cards(self.models)
        for card in cards:
            unit = "" if card.unit == card.title.lower() else card.unit
            figure = f"{card.figure} {unit}".strip()
            lines.append(f"  {card.title:<9} {figure:<17} {card.answer}".rstrip())
        lines += self.profile.verdict()
        lines += self.profile.latency.verdict() if self.profile.latency else []
        lines.append("Cores, latency and energy are estimates.")
        lines += [x for each in self.models for x in verdict.faults(each, self.models)]
        lines += [SYNTHETIC] * self.profile.synthetic
        return "\n".join(lines)

    def save(self, path: FilePath) -> None:
        steps = self.next_steps(lambda name: quote(_shareable(name)))
        html = render(self.models, self.source, self.backend, steps)
        with replacing(Path(path)) as draft:
            # A file's name need not be valid text.
            draft.write_text(html, encoding="utf-8", errors="replace")


def write_report(
    path: FilePath,
    model: Model | FilePath,
    source: Events = None,
    *,
    baseline: Model | FilePath | None = None,
    checkpoint: FilePath | None = None,
    every_ms: float = defaults.EVERY_MS,
    backend: str = "cpu",
    prices: str = defaults.ENERGY_MODEL,
    board: str = defaults.BOARD,
    threads: int | None = None,
) -> Profile:
    """Run a model, and write one self-contained page of its accuracy, fit, latency and energy.

    Args:
        path: The HTML file.
        model: A bundle, or the path of a bundle or of a checkpoint.
        source: A recording, a labelled split or an array. By default, the model's sample.
        baseline: Another model, to show beside it.
        checkpoint: The float checkpoint that either was exported from, to compare with.
        every_ms: The milliseconds between windows.
        backend: Where the bundles run.
        prices: The energy model, by name or as a TOML file.
        board: The board, by name or as a TOML file.
        threads: How many CPU threads to use.

    Returns:
        The model's energy profile.

    Raises:
        UserError: An input cannot be read, or the page would replace one.
    """
    report = make_report(
        model,
        source,
        baseline=baseline,
        checkpoint=checkpoint,
        every_ms=every_ms,
        backend=backend,
        prices=prices,
        board=board,
        threads=threads,
        output=Path(path),
    )
    report.save(path)
    return report.profile


def make_report(
    model: Model | FilePath,
    source: Events = None,
    *,
    baseline: Model | FilePath | None = None,
    checkpoint: FilePath | None = None,
    names: Sequence[FilePath] = (),
    synthetic: bool = False,
    every_ms: float = defaults.EVERY_MS,
    backend: str = "cpu",
    prices: str = defaults.ENERGY_MODEL,
    board: str = defaults.BOARD,
    threads: int | None = None,
    track: Track = untracked,
    output: Path | None = None,
) -> Report:
    """Run a model on the source, with a `baseline` model beside it if one is given.

    `checkpoint` is the float source of either. `names` are the files of models that are open
    already, the baseline's first. `output` is refused at once if it would replace an input.
    """
    given = [model] if baseline is None else [baseline, model]
    models = [open_model(each) for each in given]
    files = [each for each in given if isinstance(each, str | PathLike)]
    data = open_data(models[-1], source)
    models = [with_task_for(each, data) for each in models]
    if output:
        check_output(output, *map(Path, filter(None, (*files, *names, checkpoint))), *data.files)
    _check_alike(models, data)
    count, fits = shared_frames(models, data, every_ms)[1], [fit(x.graph, board) for x in models]
    floats = _float_models(models, Path(checkpoint)) if checkpoint else [None] * len(models)
    paths = [str(x) if isinstance(x, str | PathLike) else "" for x in names or given]
    keep_predictions = isinstance(data, Split) or bool(checkpoint or baseline)

    def frames(each: Model) -> Iterable[Frame]:
        return track(shared_frames([each, *models], data, every_ms)[0][0], count)

    def in_float(each: FloatModel) -> Accuracy:
        with Detector(each, threads=threads) as detector:
            results = detector.process(frames(each))
            return accuracy(each, data, ((x.frame.labels, x.predictions) for x in results))

    distinct = {each.fingerprint: each for each in floats if each}
    references = {key: in_float(each) for key, each in distinct.items()}
    synthetic = synthetic or (source is None and models[-1].sample.synthetic)
    found = []
    roles: list[Role] = ["model"] if baseline is None else ["baseline", "model"]
    for each, name, path, role, needs, reference in zip(
        models, _titles(paths, models), paths, roles, fits, floats, strict=True
    ):
        runs_on = backend if each.quantized or len(models) == 1 else "cpu"
        seen = observe(
            each, frames(each), count, runs_on, prices, threads, every_ms, keep_predictions, data
        )
        seen = replace(seen, profile=replace(seen.profile, synthetic=synthetic))
        origin = str(reference.checkpoint.path) if reference else each.checkpoint_name
        scored = accuracy(each, data, seen.windows), reference and references[reference.fingerprint]
        found.append(Findings(name, path or "MODEL", origin, role, each, needs, seen, *scored))
    return Report(found, data, backend)


def _check_alike(models: Sequence[Model], data: Data) -> None:
    first, last = models[0], models[-1]
    if first.task.labels and last.task.labels:
        shared_classes(first, last, data)
    if isinstance(data, Tensors):
        alike = first.graph.input.shape == last.graph.input.shape
    else:
        alike = first.takes_events and last.takes_events
    if not alike:
        raise UserError(f"The two models cannot take the same windows of {data.name}.")


def _float_models(models: Sequence[Model], checkpoint: Path) -> list[FloatModel | None]:
    """For each bundle of that checkpoint, the checkpoint under the bundle's settings."""
    found: list[FloatModel | None] = [None] * len(models)
    refusal = UserError("--checkpoint is a bundle's float source, and this model is no bundle.")
    for index, model in enumerate(models):
        if model.quantized:
            try:
                found[index] = FloatModel(source_checkpoint(model, checkpoint))
            except UserError as error:
                refusal = error
    if not any(found):
        raise refusal
    return found


def _shareable(name: str) -> str:
    """Shorten a path so that a page, which people pass on, names no folder above this one."""
    if not (path := Path(name)).is_absolute():
        return name
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name


def _titles(paths: Sequence[str], models: Sequence[Model]) -> list[str]:
    """The shortest names that tell the models apart."""
    names = [Path(path).name or x.checkpoint_name for path, x in zip(paths, models, strict=True)]
    lettered = [f"{name} ({letter})" for name, letter in zip(names, "AB", strict=False)]
    return next(
        x
        for x in (names, list(map(_shareable, paths)), lettered)
        if all(x) and len(set(x)) == len(x)
    )
