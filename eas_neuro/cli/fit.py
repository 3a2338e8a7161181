import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_table, say

if TYPE_CHECKING:
    from eas_neuro.targets.loihi2.fit import Fit

_SHOWN = 3


def command(
    model: options.Model = None,
    board: Annotated[
        str,
        Option(metavar="NAME", help="oheo-gulch, kapoho-point, hala-point, or your own TOML file."),
    ] = defaults.BOARD,
    model_preset: Annotated[
        str | None, Option(metavar="s|m", help="Size an architecture at 8 bits, with no model.")
    ] = None,
    layers: Annotated[bool, Option("--layers", help="Also list every population.")] = False,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Check a model against a board's cores, chips and I/O. Exits with 1 if it does not fit.

    Example: eas-neuro fit -m detector.eas.h5 --board oheo-gulch
    """
    from eas_neuro.cli.inputs import choose_model
    from eas_neuro.compiler import compile_graph
    from eas_neuro.errors import UserError
    from eas_neuro.frontends.eas_snn.graph import float_graph
    from eas_neuro.settings import describe_architecture, parse_assignments, resolve
    from eas_neuro.targets.loihi2.boards import load_board
    from eas_neuro.targets.loihi2.fit import fit
    from eas_neuro.training.recipe import read_preset, separate

    load_board(board)
    if model_preset and model:
        raise UserError("--model-preset sizes an architecture, so it takes no model.")
    if model_preset:
        preset, _ = separate(read_preset(model_preset))
        settings, _ = resolve({"--set": parse_assignments(assignments or ()), model_preset: preset})
        notice(f"Architecture: {describe_architecture(settings)}.")
        graph = compile_graph(float_graph(settings)).graph
    else:
        chosen, _ = choose_model(model, assignments, or_demo=True)
        settings, graph = chosen.settings, chosen.graph
    result = fit(graph, board)
    if as_json:
        print_json(_as_json(result))
    elif result.populations:
        _print_answer(result)
        if not result.fits and settings.detects:
            say("To train a detector that fits, from this one's checkpoint:")
            say(f"    eas-neuro optimize CHECKPOINT DATA -o RUN --board {shlex.quote(board)}")
        _print_needs(result)
        if layers:
            _print_populations(result)
    else:
        say("Nothing in this model runs on the chip: none of its layers reads spikes.")
    if not result.fits:
        raise typer.Exit(1)


def _as_json(result: "Fit") -> dict[str, Any]:
    return {
        "cores": result.cores,
        "chips": result.chips,
        "fits": result.fits,
        "board": result.board.title,
        "board_chips": result.board.chips,
        "neurons": result.graph.neurons,
        "bare_neurons": result.layer_neurons,
        "bare_cores": result.layer_cores,
        "readout_cores": result.readout_cores,
        "values_in": result.graph.values_in,
        "values_out": result.graph.values_out,
        "problems": result.problems,
        "warnings": result.warnings,
        "without_precedent": result.without_precedent,
        "latency_steps": result.graph.latency,
        "steps_per_window": result.graph.period,
        "populations": [
            {
                "name": row.population.name,
                "role": row.population.role,
                "neurons": row.population.size,
                "synapse_words_per_core": row.words,
                "cores": row.cores,
                "limit": row.limit,
            }
            for row in result.populations
        ],
    }


def _print_answer(result: "Fit") -> None:
    say(repr(result))
    for label, sentences in (("", result.problems), ("Warning: ", result.warnings)):
        for sentence in sentences[:_SHOWN]:
            say(label + sentence)
        if others := sentences[_SHOWN:]:
            say(f"--json lists {len(others):,} more.")


def _print_needs(result: "Fit") -> None:
    graph = result.graph
    by_neurons = sum(row.cores for row in result.populations if row.limit == "neurons")
    say(f"\nOn {result.chip.title}, it is {graph.neurons:,} neurons.")
    say(f"Neurons limit {by_neurons:,} cores, and synapse memory {result.cores - by_neurons:,}.")
    say(
        f"The readout has {result.readout_cores:,} of them. Without mapping overhead, the layers "
        f"are {result.layer_neurons:,} neurons on {result.layer_cores:,} cores."
    )
    say(f"A window enters every {graph.period} time steps, and has left after {graph.latency}.")
    say(
        f"For each, the host sends {graph.values_in:,} values and reads {graph.values_out:,} "
        "voltages. No spike counter is used."
    )
    if result.without_precedent:
        say("\nNo public run on a board was found to have:")
    for construct, (first, *others) in result.without_precedent.items():
        say(f"- {construct}: {first}" + f" and {len(others):,} more" * bool(others))


def _print_populations(result: "Fit") -> None:
    say("")
    print_table(
        ("Population", "Role", "Limit", "Neurons", "Synapse words a core", "Cores"),
        [
            (p.name, p.role, row.limit, f"{p.size:,}", f"{row.words:,}", f"{row.cores:,}")
            for row in result.populations
            for p in [row.population]
        ],
        text_columns=3,
    )
