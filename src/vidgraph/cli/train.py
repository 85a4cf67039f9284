"""`vidgraph train`."""

import json
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer()

_FREE_WITH_INIT = (
    *("members", "dropout", "class_dropout", "exclusive"),
    *("spans", "ospu_boxes", "smoothing_s", "skip_temporal"),
)


@app.command()
def train(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="social-fabric or tempura.")],
    datasets: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATASET...", help="Folders of VidVRD, VidOR or Action Genome layout."
        ),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="The checkpoint to write.")],
    recipe_file: Annotated[
        Path | None, typer.Option("-c", "--recipe", help="A YAML recipe, laid over the preset.")
    ] = None,
    preset: Annotated[str, typer.Option(help="default, bundled or paper.")] = "default",
    init: Annotated[
        str | None, typer.Option(help="Start from this checkpoint: a bundled name or a file.")
    ] = None,
    beside: Annotated[
        str | None, typer.Option(help="Calibrate social-fabric for runs with this TEMPURA too.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the videos.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="On a CPU, a seed gives the same weights.")
    ] = None,
    word_vectors: Annotated[
        str | None, typer.Option(help="A gensim name or a file, so that like classes act alike.")
    ] = None,
    features: Annotated[
        str | None, typer.Option(help="Pixel features to read: visual, i3d, union, union_i3d.")
    ] = None,
    videos: Annotated[Path | None, typer.Option(help="The data set's video files.")] = None,
    run_config: Annotated[
        Path | None, typer.Option(help="A config of `run`, for extracting pixel features.")
    ] = None,
    detector: Annotated[str | None, typer.Option(help="detr or faster-rcnn.")] = None,
    weights: Annotated[str | None, typer.Option(help="The detector's weights.")] = None,
    i3d_weights: Annotated[str | None, typer.Option(help="kinetics, inflated or a file.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu or cuda.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Train a predicate model on labelled tracks. The same command resumes."""
    from vidgraph.models.catalog import bundled_model, find_checkpoint
    from vidgraph.schemas.config import PIXEL_FEATURES, load_config, read_yaml
    from vidgraph.schemas.errors import UsageError
    from vidgraph.training.datasets import open_dataset
    from vidgraph.training.recipe import load_recipe

    model = model.strip().lower().replace("_", "-")
    config = load_config(
        run_config,
        word_vectors=word_vectors,
        features=features,
        detector=detector,
        weights=weights,
        i3d_weights=i3d_weights,
        device=device,
    )
    layers: list[dict[str, Any]] = []
    start = find_checkpoint(init) if init else None
    if start:
        if start.info.model != model:
            raise UsageError(f"--init {init} is a {start.info.model} checkpoint, not {model}.")
        own = ("exclusive", "members")  # a whole ensemble would multiply the time unasked
        shape = {key: v for key, v in start.info.architecture.items() if key not in own}
        layers.append({"architecture": shape, "features": list(start.info.features)})
    layers.append(read_yaml(recipe_file) if recipe_file else {})
    layers.append({key: v for key, v in {"epochs": epochs, "seed": seed}.items() if v is not None})
    if config.features is not None:
        layers.append({"features": [name for name in config.features if name in PIXEL_FEATURES]})
    recipe = load_recipe(model, preset.lower(), *layers)
    if start:
        resized = [
            key
            for key, value in recipe.architecture.model_dump(mode="json").items()
            if key not in _FREE_WITH_INIT and value != start.info.architecture.get(key, value)
        ]
        if resized or set(recipe.features) != set(start.info.features):
            raise UsageError(
                f"--init keeps the checkpoint's shape, but this changes "
                f"{', '.join(resized) or 'its features'}. Leave out one of the two."
            )
    partner = find_checkpoint(beside) if beside else None
    opened = [open_dataset(path, videos) for path in datasets]

    from vidgraph.training.loop import Progress
    from vidgraph.training.train import train as train_model

    began = time.monotonic()

    def report(progress: Progress) -> None:
        held_out = progress.validation_loss
        print(
            f"{progress.phase}: epoch {progress.epoch}/{progress.epochs}, loss {progress.loss:.3f}"
            f"{'' if held_out is None else f', validation loss {held_out:.3f}'}"
            f", {time.monotonic() - began:.0f} s",
            file=sys.stderr,
        )

    checkpoint = train_model(
        opened, output, recipe, config=config, init=start, beside=partner, report=report
    )
    figures = checkpoint.info.training["validation"]
    if not figures:
        print("No video with a pair could be held out, so there are no figures.", file=sys.stderr)
    if as_json:
        print(json.dumps(figures))
    else:
        for name, values in figures.items():
            print(f"Validation, {name}: {', '.join(f'{k} {v:.1f}' for k, v in values.items())}")
    typed = shlex.quote(f"./{output}" if bundled_model(str(output)) else str(output))
    print(f"Wrote {output}. Use it with `vidgraph run --models {typed}`.", file=sys.stderr)
