"""`vidgraph run`, `demo` and `status`."""

from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()

_OUT = ("--out", "--output", "-o")


@app.command()
def run(
    out: Annotated[
        str,
        Option(*_OUT, metavar="OUT", help="The output folder, or an s3:// or gs:// URI."),
    ],
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="[INPUT]...",
            help="Videos, folders, globs, s3:// or gs:// URIs, or .txt lists of those.",
        ),
    ] = None,
    config: Annotated[
        str | None, Option("--config", "-c", metavar="YAML", help="Settings. Flags override them.")
    ] = None,
    fps: Annotated[float | None, Option(help="Frames analysed per second. [default: 5]")] = None,
    detector: Annotated[str | None, Option(help="detr or faster-rcnn. [default: detr]")] = None,
    weights: Annotated[str | None, Option(help="The detector's weights: a name or path.")] = None,
    models: Annotated[
        list[str] | None,
        Option(help="Bundled models, checkpoint files or none. [default: social-fabric,tempura]"),
    ] = None,
    features: Annotated[
        list[str] | None,
        Option(
            help="Of visual, motion, i3d, language, union and union_i3d, or none. "
            "[default: visual,motion]"
        ),
    ] = None,
    word_vectors: Annotated[
        str | None, Option(help="For the language feature: a gensim name or a file.")
    ] = None,
    i3d_weights: Annotated[
        str | None, Option(help="For the I3D features: kinetics, inflated or a file.")
    ] = None,
    min_score: Annotated[
        float | None, Option(help="Lowest score of a relation written, from 0 to 1. [default: 0.3]")
    ] = None,
    device: Annotated[str | None, Option(help="auto, cpu or cuda. [default: auto]")] = None,
    address: Annotated[str | None, Option(help="A Ray cluster to join: auto or HOST:PORT.")] = None,
    tracks: Annotated[
        str | None,
        Option(metavar="DIR", help="Your own tracks, as VidVRD JSON or MOTChallenge text."),
    ] = None,
    update: Annotated[
        bool, Option("--update", help="Redo the stages that changed settings affect.")
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Try failed and partial videos again.")
    ] = False,
) -> None:
    """Turn videos into scene graphs in Parquet.

    The same command again does only what is missing. Exit status: 0 if every video is done, 1 if
    some are partial or failed, 2 for a wrong call or set-up.
    """
    from vidgraph.cli.running import print_summary, run_job

    summary = run_job(
        inputs,
        out,
        config=config,
        fps=fps,
        detector=detector,
        weights=weights,
        models=",".join(models) if models else None,
        features=",".join(features) if features else None,
        word_vectors=word_vectors,
        i3d_weights=i3d_weights,
        min_score=min_score,
        device=device,
        address=address,
        tracks=tracks,
        update=update or None,
        retry_failed=retry_failed or None,
    )
    print_summary(summary)
    raise typer.Exit(0 if summary.ok else 1)


@app.command()
def demo(
    out: Annotated[str, Option(*_OUT, metavar="OUT", help="The output folder.")] = "vidgraph-demo",
) -> None:
    """Run a sample clip and print its relations."""
    from vidgraph.cli.demo import run_demo

    raise typer.Exit(0 if run_demo(out) else 1)


@app.command()
def status(
    out: Annotated[str, Argument(metavar="OUT", help="An output folder of `vidgraph run`.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show done, partial and failed videos, and the time per stage."""
    from vidgraph.cli.status import print_status

    print_status(out, as_json=as_json)
