"""The `vidgraph` command."""

import sys
from typing import Annotated

import typer

from vidgraph.cli import evaluate, explore, run, train
from vidgraph.schemas.errors import VidgraphError

app = typer.Typer(
    help="Turn videos into scene graphs in Parquet: who does what to whom, when and where.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (run.app, explore.app, train.app, evaluate.app):
    app.add_typer(commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vidgraph {version('vidgraph')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except VidgraphError as error:
        print(f"vidgraph: {error}", file=sys.stderr)
        sys.exit(2)
