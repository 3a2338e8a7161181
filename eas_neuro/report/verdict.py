"""The report's first screen: the answer, four figures, what to beware of, and what to run next.

Each function takes the findings of one model or two. The last is the one reported on.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from eas_neuro.api.next_steps import netx_command, optimize_command
from eas_neuro.bundle import assumptions
from eas_neuro.defaults import CONFIDENT
from eas_neuro.display import SYNTHETIC, counted, multiple, number, short_name
from eas_neuro.energy.models import short_title
from eas_neuro.energy.verdict import LEADING_MODELS
from eas_neuro.report.charts import Bar, Chart, Role
from eas_neuro.report.findings import Accuracy, Findings
from eas_neuro.targets.loihi2.formats import REEXPORT
from eas_neuro.tasks import Metrics

# The mAP or accuracy that quantization to 8 bits may cost, and about how far two seeds differ.
SCORE_TOLERANCE = 0.02
# A board far larger than the need would leave the bars too short to see.
_DRAWN_LIMIT = 20

Status = Literal["good", "bad", ""]


class Card(NamedTuple):
    """One of the four figures: in large type with its unit, then what it means, then a note."""

    title: str
    figure: str
    unit: str
    answer: str
    status: Status = ""
    note: str = ""
    chart: Chart | None = None


class Step(NamedTuple):
    purpose: str
    command: str


def headline(models: Sequence[Findings]) -> list[tuple[str, Status]]:
    """The clauses after the model's name. Its fit is not praised if its results are bad."""
    words, status = _fits(models[-1])
    if not (trouble := _trouble(models)):
        return [(words, status)]
    joined = f", {'but' if status == 'good' else 'and'} {trouble}"
    return [(words, "" if status == "good" else status), (joined, "bad")]


def _trouble(models: Sequence[Findings]) -> str | None:
    """What is most wrong with the model's results, if anything is."""
    found, scores = models[-1], models[-1].accuracy.scores
    if scores and scores.is_useless:
        return f"scores only {scores.metric} {scores.value:.3f}"
    if scores and (loss := _worst_loss(models)) > SCORE_TOLERANCE:
        return f"loses {loss:.3f} {scores.metric}"
    if losses := found.model.provenance.losses:
        return f"quantization changes {max(loss.share for loss in losses):.0%} of a layer's output"
    if found.profile.firing_rate == 0:
        return "none of its neurons fired"
    return None


def _fits(found: Findings) -> tuple[str, Status]:
    fit = found.fit
    if not fit.populations:
        return "has no layer that can run on the chip", "bad"
    if fit.chips > fit.board.chips:
        return f"does not fit {fit.board.title}", "bad"
    if found.refusals:
        return f"cannot run on {fit.chip.title} as it is", "bad"
    return f"fits {fit.board.title}, on {counted(fit.chips, 'chip')}", "good"


def cards(models: Sequence[Findings]) -> list[Card]:
    return [_accuracy(models), _fit(models), _latency(models), _energy(models)]


def energy_chart(models: Sequence[Findings], energy_model: str) -> Chart:
    bars = []
    for each in models:
        estimate = each.profile.estimates[energy_model]
        mj, ann = estimate.energy_mj.mean, estimate.ann_energy_mj
        bars.append(Bar(each.name, mj, number(mj), each.role))
        bars.append(Bar("its ANN baseline", ann, number(ann), "reference"))
    return Chart("mJ per window", bars)


def caveats(models: Sequence[Findings]) -> Iterator[str]:
    for each in models:
        yield from faults(each, models)
        if assumed := assumptions.describe(each.model):
            yield f"{each.name}: " * (len(models) > 1) + assumed
    if models[-1].profile.synthetic:
        yield SYNTHETIC


def faults(found: Findings, models: Sequence[Findings]) -> list[str]:
    """What stops one of the models from running, or from running well."""
    return [f"{found.name}: " * (len(models) > 1) + x for x in _faults(found) if x]


def next_steps(
    found: Findings, data: str, spell: Callable[[str], str], options: Sequence[str] = ()
) -> list[Step]:
    """The commands to run next.

    `data` names the data set, `spell` quotes each argument, and `options` are the user's `--set`.
    """

    def step(purpose: str, *words: str) -> Step:
        return Step(purpose, " ".join(["eas-neuro", *map(spell, words)]))

    fit, model, checkpoint = found.fit, found.path, found.checkpoint
    board, optimize = ("--board", fit.board_name), optimize_command(found.model, model, data)
    if found.needs_export and found.model.provenance.own_axes:
        return []  # It needs its source's own options again, and the refusal says to export it.
    if found.needs_export:
        return [step("Quantize it for the chip's fields", "export", checkpoint)]
    if not (fit.fits and fit.populations):
        if optimize:
            return [step("Train a student that fits", *optimize, *board)]
        return [step("See what each layer needs", "fit", "-m", model, *board, "--layers")]
    if found.is_checkpoint:
        return [step("Quantize it", "export", model, *options)]
    steps = [
        step("Check the chip's graph", "verify", "-m", model, "--backend", "chip-sim", *options)
    ]
    if _loss(found.accuracy, found.in_float) > SCORE_TOLERANCE:
        bits = min(cost.weight_bits for cost in found.model.graph.costs())
        tune = "train", data, "-o", "tuned", "--init", checkpoint, "--bits", str(bits)
        steps.insert(0, step("Recover its accuracy", *tune))
    if netx := netx_command(found.model, model):
        steps.append(step("Write it as netx", *netx, *options))
    elif optimize:
        steps.append(step("Train a student for one chip", *optimize))
    return steps


def _faults(found: Findings) -> Iterator[str | None]:
    fit, scores = found.fit, found.accuracy.scores
    if found.refusals:
        first, *others = found.refusals
        more = f" `eas-neuro fit` lists {len(others):,} more." * bool(others and fit.problems)
        yield f"{first}{more}" if fit.problems else f"{first} {REEXPORT}"
    if scores:
        yield assumptions.explain_score(found.model, scores)
    yield from (loss.description for loss in found.model.provenance.losses)
    if found.dead_layers:
        first, *others = map(short_name, found.dead_layers)
        more = f" and {counted(len(others), 'other layer')}" * bool(others)
        yield f"No neuron fired in {first}{more}."


def _loss(ours: Accuracy, theirs: Accuracy | None) -> float:
    """How far our score lies below theirs, once both are rounded as the page prints them."""
    if not (theirs and theirs.scores and ours.scores):
        return 0
    return round(round(theirs.scores.value, 3) - round(ours.scores.value, 3), 3)


def _references(models: Sequence[Findings]) -> list[tuple[str, Accuracy]]:
    """The baseline and the float checkpoint, where they can be scored."""
    *others, found = models
    references = [(each.name, each.accuracy) for each in others if each.model.task.labels]
    return [*references, ("the float checkpoint", found.in_float)] if found.in_float else references


def _worst_loss(models: Sequence[Findings]) -> float:
    return max((_loss(models[-1].accuracy, x) for _, x in _references(models)), default=0)


def _accuracy(models: Sequence[Findings]) -> Card:
    found, ours, references = models[-1], models[-1].accuracy, _references(models)
    if ours.scores:
        return _scored(models, ours.scores)
    if not (references and found.model.task.labels):
        return Card("Accuracy", "Not scored", "", ours.unscored, note=_weights_note(found))
    name, theirs = references[0]
    counts = ours.against(theirs)
    if not (total := counts["same"] + counts["lost"]):
        answer = f"{name} has {ours.task.counted(0, CONFIDENT)}, so nothing can be compared."
        return Card("Accuracy", "Not scored", "", answer, note=ours.unscored)
    kinds: dict[str, tuple[str, Role]] = {
        "same": ("in both", "shared"),
        "lost": (f"only in {name}", "baseline" if len(models) > 1 else "reference"),
        "gained": (f"only in {found.name}", "model"),
    }
    bars = [Bar(label, counts[k], f"{counts[k]:,}", role) for k, (label, role) in kinds.items()]
    answer = f"It has {counts['same']:,} of the {ours.task.counted(total)} of {name}."
    chart = Chart(f"Of {ours.task.counted(counts.total(), CONFIDENT)}", bars)
    figure = f"{counts['same'] / total:.0%}"
    return Card("Accuracy", figure, "in common", answer, "", ours.unscored, chart)


def _scored(models: Sequence[Findings], ours: Metrics) -> Card:
    found, bars = models[-1], []
    for each in models:
        shown: list[tuple[str, Accuracy | None, Role]] = [(each.name, each.accuracy, each.role)]
        if each is found or each.in_float is not found.in_float:
            shown.append(("its float checkpoint", each.in_float, "reference"))
        scored = ((label, x.scores.value, role) for label, x, role in shown if x and x.scores)
        bars += [Bar(label, value, f"{value:.3f}", role) for label, value, role in scored]
    losses = [(name, _loss(found.accuracy, x)) for name, x in _references(models) if x.scores]
    words = [
        f"{abs(loss):.3f} {'below' if loss > 0 else 'above'} {name}"
        if loss
        else f"level with {name}"
        for name, loss in losses
    ]
    note, status = ours.note, _accuracy_status(models, ours, compared=bool(losses))
    if not (losses or found.is_checkpoint or found.model.provenance.own_axes):
        note += " Give --checkpoint to compare it with float."
    answer = f"It is {', and '.join(words)}." if words else ""
    if ours.is_useless:
        answer = f"It is hardly better than no model. {answer}".rstrip()
    chart = Chart(ours.metric, bars)
    return Card("Accuracy", f"{ours.value:.3f}", ours.metric, answer, status, note, chart)


def _accuracy_status(models: Sequence[Findings], scores: Metrics, compared: bool) -> Status:
    if scores.is_useless or _worst_loss(models) > SCORE_TOLERANCE:
        return "bad"
    return "good" if compared else ""


def _weights_note(found: Findings) -> str:
    errors = list(found.quantization_errors.values())
    if found.is_checkpoint or not any(errors):
        return ""
    return f"Quantization moves a layer's weights by at most {max(errors):.2%}."


def _fit(models: Sequence[Findings]) -> Card:
    fit = models[-1].fit
    if not fit.populations:
        return Card("Fit", "Host only", "", "None of its layers reads spikes.", "bad")
    limit = fit.board.chips * fit.chip.cores
    bars = [Bar(x.name, x.fit.cores, f"{x.fit.cores:,}", x.role) for x in models]
    chart = Chart("Cores", bars)
    if limit <= _DRAWN_LIMIT * max(bar.value for bar in bars):
        chart = Chart("Cores. The line is the board's limit.", bars, limit)
    answer = f"It needs {counted(fit.chips, 'chip')}, and the board has {fit.board.chips:,}."
    if models[-1].refusals and fit.chips <= fit.board.chips:
        answer = "The chip refuses it. The reason is below."
    note = f"{fit.board.title} has {counted(limit, 'core')}."
    if unproven := fit.without_precedent:
        note += f" The model has {counted(len(unproven), 'construct')} that no public run has."
    if fit.warnings:
        note += f" See its {counted(len(fit.warnings), 'warning')} below."
    return Card("Fit", f"{fit.cores:,}", "cores", answer, _fits(models[-1])[1], note, chart)


def _latency(models: Sequence[Findings]) -> Card:
    """The latency card, whose figure is the longest of the window, the period and the chip."""
    found = models[-1]
    latency = found.profile.latency
    if not (latency and latency.dominant):
        return Card("Latency", "No estimate", "", "Only the chip's time is estimated.")
    others = {name: ms for name, ms in latency.parts.items() if name != latency.dominant}
    takes = " and ".join(f"the {name} takes {milliseconds(ms)} ms" for name, ms in others.items())
    note = f"{takes.capitalize()}. " * bool(takes) + "The host's work is left out."
    bars = [
        Bar(f"the {name}", ms, milliseconds(ms), found.role if name == "chip" else "reference")
        for name, ms in latency.parts.items()
    ]
    for each in models[:-1]:
        if theirs := each.profile.chip:
            ms = theirs.latency_ms
            bars.append(Bar(f"the chip, for {each.name}", ms, milliseconds(ms), each.role))
    figure, answer = latency.parts[latency.dominant], f"The {latency.dominant} dominates."
    return Card("Latency", milliseconds(figure), "ms", answer, "", note, Chart("ms", bars))


def milliseconds(ms: float) -> str:
    return f"{ms:,.0f}" if ms == round(ms) else number(ms)


def _energy(models: Sequence[Findings]) -> Card:
    """The energy card. It leads with the paper's count, and the one that includes memory."""
    *others, found = models
    profile, estimates = found.profile, found.profile.estimates
    shown = list(dict.fromkeys([*LEADING_MODELS, profile.prices]))
    pair = [estimates[name] for name in LEADING_MODELS]
    answer = (
        f"{multiple(pair[0].ratio)} times its ANN baseline by ACs and MACs, or "
        f"{multiple(pair[1].ratio)} with memory."
    )
    ratios = [each.ratio for each in estimates.values()]
    stated, note = [estimates[name].ratio for name in shown], ""
    for each in others:
        theirs = each.profile.estimates
        against = [estimates[x].energy_mj.mean / theirs[x].energy_mj.mean for x in LEADING_MODELS]
        note = f"That is {' and '.join(map(multiple, against))} times the energy of {each.name}. "
        stated += against
    note += (
        f"All {len(ratios)} energy models give {multiple(min(ratios))} to {multiple(max(ratios))}."
    )
    if chip := profile.chip:
        static = number(chip.total_mj - chip.dynamic_mj)
        note += f" Static power adds {static} mJ, at {chip.rate_hz:,.4g} Hz."
    status: Status = "bad" if min(stated) > 1 else "good" if max(stated + ratios) < 1 else ""
    bars = []
    for name in shown:
        mj, ann = estimates[name].energy_mj.mean, estimates[name].ann_energy_mj
        bars.append(Bar(short_title(name), mj, number(mj), found.role))
        bars.append(Bar("its ANN baseline", ann, number(ann), "reference"))
    figure, with_memory = (number(each.energy_mj.mean) for each in pair)
    return Card(
        "Energy",
        figure,
        f"mJ, or {with_memory}",
        answer,
        status,
        note,
        Chart("mJ per window", bars),
    )
