"""The command `qos-reproduce`. Heavy modules are imported only after its arguments are parsed."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from qos_keras.console.application import create_app, run_app
from qos_keras.console.parameters import Version, expand_option_groups
from qos_keras.console.sweep_options import SweepOptions
from qos_keras.errors import InputError
from qos_keras.options import Attribute, parse_fractions

from .targets import DEFAULT_TARGETS, TARGETS, resolve_source, select_artifacts

app = create_app()


@app.command()
@expand_option_groups
def reproduce(
    sweep: SweepOptions,
    targets: Annotated[
        list[str] | None,
        Argument(metavar="[TARGET]...", help=f"{', '.join(TARGETS)}; gcf or efm; or an item such as gcf-fig6."),
    ] = None,
    list_only: Annotated[
        bool, Option("--list", help="Show each target's trials and estimated time, and exit.")
    ] = False,
    data: Annotated[
        str | None,
        Option(
            metavar="wsdream|wsdream2|simulated|DIR|ZIP",
            help="simulated:UxS sets a size, and UxSxSLOTS adds time.  [default: wsdream, or wsdream2 for time]",
        ),
    ] = None,
    preset: Annotated[Literal["paper", "quick"], Option(help="The papers' whole grid, or a small one.")] = "paper",
    attribute: Annotated[Attribute | None, Option(help="Only response time, or only throughput.")] = None,
    wide_runs: Annotated[
        int | None,
        Option(min=1, help="In the depth study, the maximum number of runs of networks wider than 1,024 units."),
    ] = None,
    redraw: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Render the results stored in this directory, without training.",
        ),
    ] = None,
    style: Annotated[
        Path | None,
        Option(metavar="FILE", exists=True, dir_okay=False, help="A Matplotlib style file for the figures."),
    ] = None,
    version: Version = False,
) -> None:
    """Regenerate the tables and figures of both papers, and judge their claims. It resumes where it stopped."""
    selection, densities = select_artifacts(targets or DEFAULT_TARGETS), parse_fractions("densities", sweep.densities)
    from qos_keras.evaluation.figure_style import apply_style

    if redraw:
        training_options: dict[str, object] = {
            "list": list_only,
            "data": data,
            "preset": preset != "paper",
            "protocol": sweep.protocol != "paper",
            "wide-runs": wide_runs,
            "epochs": sweep.epochs,
            "recipe": sweep.recipe,
        }
        if conflicts := [name for name, value in training_options.items() if value]:
            raise InputError(f"--redraw shows results as they were stored, so it takes no --{conflicts[0]}.")
        from .redraw import TrialFilter, redraw_results

        trial_filter = TrialFilter(tuple(sweep.models or ()), sweep.reference, attribute, densities or (), sweep.runs)
        with apply_style(style):
            print(redraw_results(selection if targets else None, redraw, sweep.out, trial_filter), end="")
        return
    source = resolve_source(selection, data, preset)
    from qos_keras.evaluation.sweep import Sweep

    from . import reproduction
    from .plan import Plan

    base_sweep = Sweep(
        sweep.protocol, sweep.runs or (1 if preset == "quick" else 10), sweep.epochs, sweep.recipe or "paper"
    )
    models = sweep.parse_models() or ()
    plan = Plan(source, preset, base_sweep, attribute, models, densities, sweep.reference, bool(sweep.runs), wide_runs)
    if list_only:
        print(reproduction.format_cost_table(selection, plan, sweep.jobs))
        return
    with apply_style(style):
        reproduction.run_targets(selection, plan, sweep)


def main(*targets: str) -> None:
    """Run the command line, with `targets` before its arguments."""
    run_app(app, [*targets, *sys.argv[1:]])
