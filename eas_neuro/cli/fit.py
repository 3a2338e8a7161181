from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result, say_next

if TYPE_CHECKING:
    from eas_neuro.targets.loihi2.fit import Fit


def command(
    model: options.Model = None,
    board: options.Board = defaults.BOARD,
    model_preset: Annotated[
        str | None, Option(metavar="s|m", help="Size an architecture at 8 bits, with no model.")
    ] = None,
    details: options.Details = False,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Check a model against a board's cores, chips and I/O. Exits with 1 if it does not fit.

    Example: eas-neuro fit -m detector.eas.h5 --board oheo-gulch
    """
    from eas_neuro.cli.inputs import choose_model, model_option, repeated
    from eas_neuro.compiler import compile_graph
    from eas_neuro.errors import UserError
    from eas_neuro.models import resolve
    from eas_neuro.models.float_graph import float_graph
    from eas_neuro.settings import parse_assignments
    from eas_neuro.targets.loihi2.boards import load_board
    from eas_neuro.targets.loihi2.fit import fit
    from eas_neuro.training.recipe import read_preset, separate

    load_board(board)
    if model_preset and model:
        raise UserError("--model-preset sizes an architecture, so it takes no model.")
    if model_preset:
        preset, _ = separate(read_preset(model_preset))
        config, _ = resolve({"--set": parse_assignments(assignments or ()), model_preset: preset})
        notice(f"Architecture: {config.describe()}.")
        graph = compile_graph(float_graph(config)).graph
    else:
        chosen, path = choose_model(model, assignments, or_demo=True)
        graph = chosen.graph
    result = fit(graph, board)
    if as_json:
        print_json(_as_json(result))
    else:
        print_result(result, details)
        if not model_preset:
            same = *model_option(path), "--board", board, *repeated(assignments)
            say_next("report", *same, purpose="its energy, and what to do about its fit")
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
