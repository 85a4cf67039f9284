"""The `vidgraph` command."""

import sys

import typer

from vidgraph.cli import evaluate, explore, run, train
from vidgraph.schemas.errors import VidgraphError

app = typer.Typer(
    help="Turn videos into scene graphs in Parquet: who does what to whom, when and where.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (run.app, explore.app, train.app, evaluate.app):
    app.add_typer(commands)


def main() -> None:
    try:
        app()
    except VidgraphError as error:
        print(f"vidgraph: {error}", file=sys.stderr)
        sys.exit(2)
