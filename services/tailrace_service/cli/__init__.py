"""The `tailrace` command. Only the subcommand that is asked for is imported."""

import atexit
import gc
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Annotated

import typer

from tailrace.errors import InputError
from tailrace_service.errors import RefusalError, UnavailableError

# Each command is the function of that name in the module named here.
COMMANDS = {
    "levels": ("levels", "Return levels with intervals, from a file."),
    "watch": ("watch", "Raise alarms on a pipe, a file or a Prometheus query."),
    "train": ("training", "Train a model on a file and publish it."),
    "models": ("training", "List the published models."),
    "score": ("queries", "Anomaly p-values for the rows of a file."),
    "quantiles": ("queries", "Extreme quantiles for the rows of a file."),
    "forecast": ("queries", "Extreme quantiles for the step after the end of a file."),
    "exceedance": ("queries", "The chance of exceeding a level, for the rows of a file."),
    "predict": ("queries", "Predictions for the rows or fields of a file."),
    "sample": ("sampling", "Draw scenarios from a model."),
    "evaluate": ("evaluation", "Run a model's held-out checks on new data."),
    "backtest": ("evaluation", "Refit forward in time and test the breaches."),
    "dependence": ("dependence", "Which columns are extreme together, also further out."),
    "export": ("transfer", "Write models, data sets and streams to one archive."),
    "import": ("transfer", "Take in an archive, or a saved model."),
    "delete": ("transfer", "Delete a model, a version, a data set or a stream."),
    "serve": ("running", "Run the REST and gRPC service, with a training worker."),
    "worker": ("running", "Run a training worker."),
    "demo": ("demo", "Open the dashboard on real data, trained models and a live stream."),
}


def main() -> None:
    # A short command is mostly imports, and the collector would spend a fifth of it on them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    try:
        _app(arguments)(arguments, prog_name="tailrace")
    except (InputError, RefusalError) as error:
        print(f"tailrace: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, UnavailableError) else 2)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tailrace {version('tailrace')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


def _app(arguments: list[str]) -> typer.Typer:
    """The command tree. Moves a command to the front, so that its options may precede it."""
    app = typer.Typer(
        help="Extreme value theory as a service.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    asked = next((word for word in arguments if word in COMMANDS), None)
    if asked is None:
        for name, (_, summary) in COMMANDS.items():
            app.command(name, short_help=summary)(lambda: None)
        return app

    from tailrace_service.cli.common import expand_options

    arguments.remove(asked)
    arguments.insert(0, asked)
    module, summary = COMMANDS[asked]
    command = getattr(import_module(f"{__name__}.{module}"), asked + "_" * iskeyword(asked))
    app.command(asked, help=command.__doc__ or summary)(expand_options(command))
    return app
