"""`vidgraph evaluate`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer()

_CONSTRAINTS = {"with": "with constraint", "semi": "semi constraint", "no": "no constraint"}


@app.command()
def evaluate(
    dataset: Annotated[
        Path,
        typer.Argument(
            metavar="DATASET", help="A folder of VidVRD, VidOR or Action Genome layout."
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            help="A bundled name or a checkpoint. [default: social-fabric; tempura for images]"
        ),
    ] = None,
    tracks: Annotated[
        str | None, typer.Option(help="A folder of tracks, in place of the true ones.")
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Score this official prediction file.")
    ] = None,
    output: Annotated[str | None, typer.Option(help="Score this folder, written by `run`.")] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write the official prediction file here.")
    ] = None,
    split: Annotated[
        str, typer.Option(help="test, or validation: what `train` holds out.")
    ] = "test",
    task: Annotated[
        str | None, typer.Option(help="Action Genome: predcls, sgcls or sgdet.")
    ] = None,
    videos: Annotated[Path | None, typer.Option(help="The data set's video files.")] = None,
    config: Annotated[
        Path | None, typer.Option("-c", "--config", help="A config of `run`.")
    ] = None,
    fps: Annotated[float | None, typer.Option(help="Frames analysed per second.")] = None,
    detector: Annotated[str | None, typer.Option(help="detr or faster-rcnn.")] = None,
    weights: Annotated[str | None, typer.Option(help="The detector's weights.")] = None,
    i3d_weights: Annotated[str | None, typer.Option(help="kinetics, inflated or a file.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a model by a data set's official measures, beside the frequency prior."""
    from vidgraph.schemas.config import load_config
    from vidgraph.training.datasets import open_dataset
    from vidgraph.training.evaluate import evaluate as score

    settings = load_config(
        config,
        models=model,
        tracks=tracks,
        fps=fps,
        detector=detector,
        weights=weights,
        i3d_weights=i3d_weights,
        device=device,
    )
    figures = score(
        open_dataset(dataset, videos),
        settings,
        split=split,
        task=task,
        predictions=predictions and predictions.expanduser(),
        output=output,
        save=save and save.expanduser(),
    )
    print(json.dumps(figures, indent=2) if as_json else "\n".join(_describe(figures)))


def _describe(figures: Mapping[str, Any]) -> Iterator[str]:
    setting = figures.get("task") or f"tracks: {figures['tracks']}"
    yield f"{figures['dataset']}, {figures['split']} split, {figures['videos']} videos, {setting}"
    if missing := figures.get("videos_without_results"):
        yield f"No results for {missing} of them, which score 0."
    prior, frames = figures.get("prior", {}), figures.get("frames", {})
    prior_frames = prior.get("frames", {})
    sections = {"Spans": (figures, prior), "All images": (frames, prior_frames)} | {
        f"Frames, {title}": (frames.get(name, {}), prior_frames.get(name, {}))
        for name, title in _CONSTRAINTS.items()
    }
    for title, (own, baseline) in sections.items():
        if names := [name for name, value in own.items() if isinstance(value, float)]:
            yield f"\n{title:<24}" + "".join(f"{name:>8}" for name in names)
            for label, values in (("model", own), ("frequency prior", baseline)):
                if values:
                    yield f"  {label:<22}" + "".join(f"{values[name]:8.2f}" for name in names)
    for rows, measured in (("spans", figures), ("frame rows", frames)):
        if passed := measured.get("default_filter"):
            yield (
                f"\nThe default --min-score keeps {passed['rows']} {rows}: precision "
                f"{passed['precision']:.1f}, recall {passed['recall']:.1f}, calibration error "
                f"{passed['calibration_error']:.3f}"
            )
