from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_table, say

if TYPE_CHECKING:
    from eas_neuro.targets.loihi2.fit import Fit


def command(
    model: options.Model = None,
    board: Annotated[
        str,
        Option(metavar="NAME", help="oheo-gulch, kapoho-point, hala-point, or your own TOML file."),
    ] = defaults.BOARD,
    model_preset: Annotated[
        str | None, Option(metavar="s|m", help="Size an architecture at 8 bits, with no model.")
    ] = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Estimate the Loihi 2 cores and chips that a model needs. Exits with 1 if it does not fit.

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
        _print_needs(result)
        _print_verdict(result)
    else:
        say("Nothing in this model runs on the chip: only its sampler spikes, on the host.")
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
        "bare_neurons": result.bare_neurons,
        "bare_cores": result.bare_cores,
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


def _print_needs(result: "Fit") -> None:
    print_table(
        ("Population", "Role", "Bound by", "Neurons", "Synapse words a core", "Cores"),
        [
            (p.name, p.role, row.limit, f"{p.size:,}", f"{row.words:,}", f"{row.cores:,}")
            for row in result.populations
            for p in [row.population]
        ],
        text_columns=3,
    )
    graph = result.graph
    by_neurons = sum(row.cores for row in result.populations if row.limit == "neurons")
    say(f"Estimate for {result.chip.title}: {graph.neurons:,} neurons on {result.cores:,} cores.")
    say(f"Neurons bind {by_neurons:,} cores, and synapse memory {result.cores - by_neurons:,}.")
    say(f"The layers alone are {result.bare_neurons:,} neurons on {result.bare_cores:,} cores.")
    say(f"A window enters every {graph.period} time steps, and has left after {graph.latency}.")


def _print_verdict(result: "Fit") -> None:
    board, chip = result.board, result.chip
    verdict = "fits" if result.fits else "does not fit"
    say(f"It {verdict} {board.title}. Chips: {result.chips:,} needed, {board.chips:,} there.")
    for row in result.oversized[:1]:
        say(
            f"{row.population.name} needs {row.words:,} synapse words a core, "
            f"and {chip.title} has {chip.synapse_words_per_core:,}."
        )
