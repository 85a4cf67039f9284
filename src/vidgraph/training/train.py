"""`vidgraph train`: from labelled videos to a calibrated checkpoint."""

import hashlib
import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from vidgraph.models.catalog import Checkpoint, check_requirements, parse_checkpoint
from vidgraph.models.checkpoints import PredicateModel, build_model, load_model, save_model
from vidgraph.models.tempura import Tempura
from vidgraph.models.word_vectors import WordVectors
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL
from vidgraph.stages.relate import split_scenes
from vidgraph.training.class_table import Meanings, attach_word_vectors, detach_word_vectors
from vidgraph.training.datasets import Dataset
from vidgraph.training.description import describe_checkpoint
from vidgraph.training.devices import choose_device
from vidgraph.training.examples import Source, Videos
from vidgraph.training.holdout import Holdout, Judges
from vidgraph.training.loop import Progress, fit, write_durably
from vidgraph.training.objectives import phases_of
from vidgraph.training.partner import Partner
from vidgraph.training.pixel_features import PixelFeatures
from vidgraph.training.recipe import Recipe, SocialFabricRecipe, TempuraRecipe
from vidgraph.training.transfer import transfer_weights
from vidgraph.training.validation import validate

logger = logging.getLogger(__name__)

_VIDEOS_FOR_LOSS = 500  # the validation loss is taken after every epoch
# With relations, of each data set. One unlucky video alone would push every score to nothing.
_FEWEST_TO_CALIBRATE = 5


def _work_folder(output: Path) -> Path:
    """Holds the pixel features, and the state after the last epoch, beside the checkpoint."""
    if output.is_dir():
        raise UsageError(
            f"{output} is a folder. Name a file, such as {output / 'model.safetensors'}."
        )
    folder = output.with_name(f"{output.name}.work")
    try:
        if output.exists():
            parse_checkpoint(output.read_bytes(), f"{output} exists, and")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}.") from error
    return folder


def _checked(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Under names that differ, since figures and held-out videos are filed by them."""
    seen, named = Counter[str](), []
    for data in datasets:
        seen[data.name] += 1
        if seen[data.name] > 1:
            data = replace(data, name=f"{data.name} ({seen[data.name]})")
        if not data.train:
            raise UsageError(
                f"{data.name} has a test or validation folder, but no training videos beside it. "
                "Put those in train/."
            )
        lone = {r.predicate for v in data.train for r in v.relations if r.subject_id == r.object_id}
        if lone:
            logger.warning(
                "%s relates tracks to themselves, as in `%s`. The models read pairs of tracks, and "
                "do not learn those relations.",
                data.name,
                min(lone),
            )
        named.append(data)
    return named


def _repeats(recipe: Recipe, datasets: Sequence[Dataset]) -> tuple[int, ...]:
    """They weigh data sets against each other, so a single one needs none."""
    if not recipe.repeats or len(datasets) == 1:
        return (1,) * len(datasets)
    if len(recipe.repeats) != len(datasets):
        raise UsageError(
            f"`repeats` needs {len(recipe.repeats)} data sets. "
            "Give a number for each data set, or set it to []."
        )
    return recipe.repeats


def _stand_ins(
    meanings: Meanings, classes: Sequence[str], own: Sequence[str]
) -> dict[str, list[str]]:
    """The classes of other data sets, under the class of this one that each is like."""
    stand_ins: dict[str, list[str]] = {}
    for name, like in meanings.nearest([name for name in classes if name not in own], own).items():
        stand_ins.setdefault(like, []).append(name)
    return {UNKNOWN_LABEL: [UNKNOWN_LABEL]} | stand_ins


def _subject_classes(data: Dataset) -> frozenset[str]:
    return frozenset(
        track.label
        for each in data.train
        for subject_ids in [{relation.subject_id for relation in each.relations}]
        for track in each.video.tracks
        if track.track_id in subject_ids
    )


def _learned_by(member: int, videos: Videos) -> Videos:
    return [(source, v) for source, v in videos if member not in source.judges[v.name].members]


def _none_held_out(videos: Videos) -> Videos:
    sources = {id(source): source for source, _ in videos}
    whole = {
        key: replace(s, judges=dict.fromkeys(s.judges, Judges())) for key, s in sources.items()
    }
    return [(whole[id(source)], video) for source, video in videos]


def _top_up(videos: Videos) -> Videos:
    """Videos that the model learned from, where too few are held out to calibrate on."""
    labelled = [(source, video) for source, video in videos if video.relations]
    counts = Counter(source.name for source, v in labelled if source.holds_out(v))
    added = []
    for source, video in labelled:
        if not source.holds_out(video) and counts[source.name] < _FEWEST_TO_CALIBRATE:
            counts[source.name] += 1
            added.append((source, video))
    if added:
        logger.warning(
            "Few labelled videos are held out, so scores are also calibrated on %d that the model "
            "learned from. They may run high.",
            len(added),
        )
    return added


def _has_targets(videos: Videos) -> bool:
    for source, video in videos:
        scene = source.scene(video)
        windows = split_scenes(scene.info, scene.tracks, [scene.tubelets], scene.fps)
        if any(source.label(video, window).targets.any() for window in windows):
            return True
    return False


def _rare_lift(videos: Videos, predicates: Sequence[str], favour: float) -> torch.Tensor:
    """In logits. Recall values all hits alike, and mean recall by 1 / their predicate's count.

    A typical labelled relation is not lifted, so that scores do not rise on the whole.
    """
    seen = Counter(relation.predicate for _, video in videos for relation in video.relations)
    counts = torch.tensor([float(seen[name]) for name in predicates])
    lift = torch.log1p(favour / (counts / counts.mean() + 0.1))
    return lift - (counts * lift).sum() / counts.sum()


def _digest(info: CheckpointInfo, videos: Videos, class_vectors: bytes) -> str:
    """Changes with anything that would make saved epochs belong to another training."""
    digest = hashlib.sha256(info.model_dump_json().encode() + class_vectors)
    for source, video in videos:
        digest.update(repr((video.name, source.judges[video.name])).encode())
        digest.update(repr((video.video.tracks, video.relations)).encode())
        digest.update(video.video.tubelets.boxes_xyxy.tobytes())
    return digest.hexdigest()[:16]


def train(
    datasets: Sequence[Dataset],
    output: str | os.PathLike[str],
    recipe: SocialFabricRecipe | TempuraRecipe,
    *,
    config: Config | None = None,
    init: Checkpoint | None = None,
    beside: Checkpoint | None = None,
    report: Callable[[Progress], None] = lambda progress: None,
) -> Checkpoint:
    """Train, calibrate and write a checkpoint. The same call resumes after an interruption.

    `config` gives the word vectors, the device, and the detector behind any pixel features.
    `beside` is the TEMPURA with which a Social Fabric's probabilities will be averaged.
    """
    config = config or Config()
    output, device = Path(output).expanduser(), choose_device(config.device)
    datasets = _checked(datasets)
    repeats = _repeats(recipe, datasets)
    partner = Partner(beside, datasets, recipe) if beside else None
    meanings = Meanings(WordVectors.load(config.word_vectors) if config.word_vectors else None)
    folder = _work_folder(output)
    pixels = []
    if recipe.features:
        detect = config.detect.model_copy(update={"union_grid": recipe.union_grid})
        wanted = {
            "fps": recipe.fps,
            "features": recipe.features,
            "detect": detect,
            "word_vectors": None,
        }
        config = config.model_copy(update=wanted)
        pixels = [
            PixelFeatures(data.train, config, folder / f"features-{number}")
            for number, data in enumerate(datasets)
        ]
    info, borrowers = describe_checkpoint(recipe, datasets, pixels, meanings, init)
    if beside:
        check_requirements(beside, recipe.features, info.feature_sources)
    features = {*build_model(info).features, *(partner.features if partner else ())}
    holdout = Holdout(info)
    everything: list[tuple[Source, LabelledVideo]] = []
    for number, data in enumerate(datasets):
        stand_ins = _stand_ins(meanings, info.classes, data.classes)
        tubelets = pixels[number].tubelets if pixels else None
        source = Source(
            data.name,
            data.classes,
            data.predicates,
            _subject_classes(data),
            info,
            recipe,
            features,
            stand_ins,
            tubelets,
            holdout.assign(data.train),
            repeats[number],
        )
        everything += [(source, video) for video in data.train]
    held_out = [(source, v) for source, v in everything if source.holds_out(v)]
    training = everything if recipe.held_out_by else _learned_by(0, everything)
    if not _has_targets(training):
        raise UsageError(
            "No relation of the training videos lies on a frame where both of its tracks have "
            "boxes. Check begin_fid and end_fid, or label more videos."
        )
    if recipe.held_out_by and not all(
        _has_targets(_learned_by(number, training)) for number in range(holdout.member_count)
    ):
        raise UsageError(
            "One member holds all the relations out. Set `held_out_by` to null and lower "
            "`validation_share`, or label more videos."
        )
    calibrating = [*held_out, *_top_up(everything)]
    if partner and not any(partner.has_held_out(s.name, v.name) for s, v in calibrating):
        logger.warning(
            "--beside has no effect: that TEMPURA holds out none of the videos that calibrate this "
            "model. Label more videos, or train both with a higher `validation_share`."
        )
    class_vectors = meanings.unit_vectors(info.classes)
    states = folder / "vidgraph-epochs"
    states.mkdir(exist_ok=True)

    def trained(videos: Videos, held_out: Videos) -> PredicateModel:
        torch.manual_seed(recipe.seed)
        model = build_model(info)
        if init:
            transfer_weights(load_model(init), model)
        attach_word_vectors(model, class_vectors, fresh=not init)
        model.to(device)
        state_file = states / f"{_digest(info, videos, class_vectors.tobytes())}.safetensors"
        fit(
            model,
            phases_of(model, recipe, fresh=not init),
            [(source, video) for source, video in videos for _ in range(source.repeats)],
            held_out,
            recipe,
            state_file,
            report,
        )
        detach_word_vectors(model, borrowers)
        if isinstance(model, Tempura) and isinstance(recipe, TempuraRecipe):
            model.rare_lift.copy_(_rare_lift(videos, info.predicates, recipe.favour_rare))
        return model

    model = trained(training, held_out[:: len(held_out) // _VIDEOS_FOR_LOSS + 1])
    figures = validate(model, calibrating, partner)
    if recipe.refit:
        calibrated, model = model, trained(_none_held_out(everything), [])
        model.calibrator = calibrated.calibrator
        if isinstance(model, Tempura) and isinstance(calibrated, Tempura):
            model.frame_calibration = calibrated.frame_calibration
            model.rare_lift = calibrated.rare_lift
    outcome = {"beside": beside.digest if beside else None, "validation": figures}
    model.info = info.model_copy(update={"training": info.training | outcome})
    checkpoint = save_model(model)
    write_durably(output, checkpoint.data)
    shutil.rmtree(states)
    with suppress(OSError):  # it stays if it holds pixel features, which are slow to make
        folder.rmdir()
    return checkpoint
