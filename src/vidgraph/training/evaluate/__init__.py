"""`vidgraph evaluate`: a data set's official measures, with the frequency prior beside them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from vidgraph.models.catalog import Checkpoint, find_checkpoints
from vidgraph.schemas.config import Config, load_config
from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.videos import StoredVideos
from vidgraph.training.datasets import Dataset
from vidgraph.training.datasets.action_genome import ActionGenome
from vidgraph.training.datasets.dataset import join_segments
from vidgraph.training.evaluate import outputs
from vidgraph.training.evaluate.action_genome import TASKS, score_task
from vidgraph.training.evaluate.scorecard import FRAME_MIN_SCORE, Figures
from vidgraph.training.evaluate.spans import score_file, score_outputs
from vidgraph.training.evaluate.splits import Split, choose_split

__all__ = ["evaluate"]

logger = logging.getLogger(__name__)

_FEW_PIECES = 0.02  # of the labelled spans


def evaluate(
    dataset: Dataset,
    config: Config | None = None,
    *,
    split: str = "test",
    task: str | None = None,
    predictions: Path | None = None,
    output: str | None = None,
    save: Path | None = None,
) -> Figures:
    """Score the config's `models` on its `tracks`, a `predictions` file, or a run's `output`.

    Without `tracks`, the true ones are used. Without `models`, the one that suits the data set.
    """
    config = config or Config()
    chose_models = "models" in config.model_fields_set
    if chose_models + bool(predictions) + bool(output) > 1:
        raise UsageError("Give one of --model, --predictions and --output.")
    if predictions and save:
        raise UsageError("--save writes a model's predictions, so it cannot go with --predictions.")
    if task is not None and (task := task.strip().lower()) not in TASKS:
        raise UsageError(f"There is no task {task!r}. {suggest(task, TASKS)}")
    if isinstance(dataset, ActionGenome):
        if predictions or output or save or config.tracks:
            raise UsageError("Action Genome takes no --predictions, --output, --save or --tracks.")
    elif task:
        raise UsageError(
            "--task is for Action Genome. To score detection, run the videos and pass --output."
        )
    # What was named is opened before the data set is read, so that a typing error costs no time.
    checkpoints = find_checkpoints(config.models) if chose_models else ()
    stored = StoredVideos(Snapshot.open(output)) if output else None
    chosen = choose_split(dataset, split, [checkpoint.info for checkpoint in checkpoints])
    about = {"dataset": dataset.name, "split": chosen.name, "videos": len(chosen.videos)}
    if not (chose_models or predictions or output):
        per_frame = chosen.is_images or isinstance(dataset, ActionGenome)
        config = load_config(config, models="tempura" if per_frame else "social-fabric")
        checkpoints = find_checkpoints(config.models)
    if not (checkpoints or predictions or output):
        raise UsageError("--model names no model.")
    _warn_if_seen(checkpoints, dataset, chosen)
    if isinstance(dataset, ActionGenome):
        return about | score_task(chosen, task or "predcls", checkpoints[-1], config)

    _warn_of_pieces(chosen)
    tracks = {} if stored else {truth.name: truth.video for truth in chosen.videos}
    if config.tracks:
        tracks = outputs.read_track_folder(Path(config.tracks).expanduser(), chosen.videos)
    about["tracks"] = config.tracks or (output if stored else "true")
    if predictions:
        return about | score_file(chosen, predictions, tracks)
    if stored:
        models = stored.snapshot.models
        if (floor := stored.snapshot.config["min_score"]) > FRAME_MIN_SCORE:
            logger.warning(
                "The run kept only scores from %s. Score a run with --min-score 0.", floor
            )
        rows = outputs.from_folder(stored, chosen.videos, tracks)
    else:
        models = tuple(checkpoint.info.model for checkpoint in checkpoints)
        config = load_config(config, min_score=0 if "social-fabric" in models else FRAME_MIN_SCORE)
        if features := {name for checkpoint in checkpoints for name in checkpoint.info.features}:
            rows = outputs.from_run(
                chosen.videos, tracks, load_config(config, features=[*features])
            )
        else:
            rows = outputs.from_stages(chosen.videos, tracks, checkpoints, config)
    figures = score_outputs(chosen, rows, per_frame="tempura" in models, save=save)
    return about | {"models": list(models)} | figures


def _warn_if_seen(checkpoints: Sequence[Checkpoint], dataset: Dataset, split: Split) -> None:
    for checkpoint in checkpoints:
        training, model = checkpoint.info.training, checkpoint.info.model
        recipe = training.get("recipe", {})
        if split.name == "validation":
            if recipe.get("refit") or recipe.get("held_out_by"):
                logger.warning(
                    "The %s checkpoint has learned from its validation videos, so its figures on "
                    "them are too high.",
                    model,
                )
        elif not dataset.read_test and training.get("data", {}).get(dataset.name) == len(
            split.videos
        ):
            logger.warning(
                "%s has no test/ folder, and the %s checkpoint learned from a data set of that "
                "name and size. If it is the same, these figures are too high.",
                dataset.name,
                model,
            )


def _warn_of_pieces(split: Split) -> None:
    pieces = sum(len(v.relations) - len(join_segments(v.relations)) for v in split.videos)
    if pieces > sum(len(video.relations) for video in split.videos) * _FEW_PIECES:
        logger.warning(
            "%d labelled spans continue another of the same triplet. The official protocol counts "
            "each piece as a relation, so span figures run low. Join them in the labels.",
            pieces,
        )
