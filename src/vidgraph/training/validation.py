"""Calibrates a trained model's scores on held-out videos, true and noisy, and measures it there."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.layers import SpanCalibrator, only_fold
from vidgraph.models.tempura import Tempura
from vidgraph.models.tempura.model import pair_doubt
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.scene import Columns, PairFrames, Scene, take_rows
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.predict import (
    Reading,
    best_relations,
    pool_opinions,
    read_pairs,
    score_candidates,
)
from vidgraph.stages.relate import WINDOW_BOXES, WINDOW_S
from vidgraph.stages.spans import Candidates
from vidgraph.training.datasets.dataset import join_segments
from vidgraph.training.examples import Example, Source, Videos
from vidgraph.training.metrics.frames import FrameRecall, PooledPrecision
from vidgraph.training.metrics.predictions import Predictions
from vidgraph.training.metrics.video import PREDICTIONS_PER_VIDEO, VideoScorer, summarise
from vidgraph.training.noise import add_doubles, add_noise, add_strays
from vidgraph.training.partner import Partner
from vidgraph.training.timeline import fill_gaps

_NOISY_COPIES = 2
_FRAME_FLOOR = 0.01
_PENALTY = 2.0  # on the span calibrator's weights; chosen by cross-validation on held-out videos
_SCORES_PER_VIDEO = 4000  # bounds the memory of calibration


@dataclass(frozen=True, slots=True)
class View:
    """A held-out video, with its true tracks or with noisy ones."""

    source: Source
    video: LabelledVideo
    noisy: bool
    scene: Scene
    example: Example
    spurious: list[int]  # tracks that repeat another, or follow nothing

    @property
    def group(self) -> str:
        return f"{self.source.name}, {'noisy' if self.noisy else 'true'} tracks"


@dataclass(frozen=True, slots=True)
class Trial:
    """A model's candidates on a view."""

    group: str
    pairs: PairFrames
    candidates: Candidates
    known: np.ndarray  # per candidate: whether this data set labels its predicate
    scorer: VideoScorer
    spurious: list[int]


def _first_window(video: LabelledVideo, scene: Scene) -> tuple[LabelledVideo, Scene]:
    """As much as a run reads at once, so that a long video takes no more memory here."""
    rows = scene.tubelets
    beyond = (rows.times_s >= rows.times_s[0] + WINDOW_S) | (np.arange(len(rows)) >= WINDOW_BOXES)
    if not (beyond := beyond & (rows.frames > rows.frames[0])).any():
        return video, scene
    end, every = int(rows.frames[beyond][0]), video.video.tubelets
    relations = tuple(
        replace(relation, end_frame=min(relation.end_frame, end))
        for relation in video.relations
        if relation.start_frame < end
    )
    tracked = replace(video.video, tubelets=every.take(every.frames < end))
    cut = replace(scene, tubelets=rows.take(rows.frames < end))
    return replace(video, video=tracked, relations=relations), cut


def views(videos: Videos, *, for_spans: bool) -> Iterator[View]:
    """Spans need whole videos. Frames are judged only where truly labelled."""
    for number, (source, video) in enumerate(videos):
        if source.pixels or not for_spans:  # pixels are stored for the labelled frames alone
            video = replace(video, relations=join_segments(video.relations))
        else:
            video = fill_gaps(video, np.random.default_rng(number))
        clean = source.scene(video)
        if not len(clean.tubelets):
            continue
        video, clean = _first_window(video, clean)
        for copy in range(1 + _NOISY_COPIES):
            rng = np.random.default_rng([number, copy])
            scene = clean
            true_ids: dict[int, int] = {}
            spurious: dict[int, int] = {}
            if copy:
                scene, true_ids = add_noise(clean, source.classes, rng)
                for add in (add_doubles, add_strays):
                    scene, added = add(scene, true_ids, source.classes, rng)
                    spurious |= added
            example = source.label(video, scene, true_ids | spurious)
            if len(example.pairs):
                yield View(source, video, bool(copy), scene, example, list(spurious))


def _unseen_views(
    model: PredicateModel, folds: Sequence[Videos], *, for_spans: bool
) -> Iterator[View]:
    """While a view is out, the model has only the members that held its video out."""
    for fold, videos in enumerate(folds):
        with only_fold(model, fold, len(folds)):
            yield from views(videos, for_spans=for_spans)


def as_predictions(rows: Columns) -> Predictions:
    starts = rows["frame"] if "frame" in rows else rows["start_frame"]
    ends = rows.get("end_frame", starts + 1)
    return Predictions(
        rows["subject_id"], rows["predicate"], rows["object_id"], starts, ends, rows["score"]
    )


def _minimise(parameters: list[Tensor], loss: Callable[[], Tensor], steps: int) -> None:
    optimizer = torch.optim.LBFGS(parameters, max_iter=steps, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(closure)


def _calibrate_frames(model: Tempura, folds: Sequence[Videos]) -> None:
    """Platt scaling of the scores that are high enough to be written, one per vocabulary."""
    samples = []
    for view in _unseen_views(model, folds, for_spans=False):
        example = view.example
        with torch.inference_mode():
            probability = model(example.pairs).probability.cpu().numpy()
        cells = np.argwhere(example.known & (probability >= _FRAME_FLOOR))
        rows, columns = cells[:: len(cells) // _SCORES_PER_VIDEO + 1].T
        doubt = pair_doubt(example.pairs)[rows]
        real = ~np.isin(example.pairs.boxes.track_ids, view.spurious)
        true = (
            example.targets * (real[example.pairs.subjects] & real[example.pairs.objects])[:, None]
        )
        samples.append((columns, probability[rows, columns], doubt, true[rows, columns]))
    if not samples:
        return
    predicates, scores, doubts, truth = (
        torch.tensor(np.concatenate(c)) for c in zip(*samples, strict=True)
    )
    known_to = np.unique([source.known for videos in folds for source, _ in videos], axis=0)
    vocabulary = torch.tensor(np.unique(known_to, axis=1, return_inverse=True)[1].reshape(-1))
    lift = model.rare_lift.detach().cpu()
    change = torch.zeros(3, int(vocabulary.max()) + 1, requires_grad=True)

    def fitted() -> Tensor:
        return torch.cat([change[:1].exp(), change[1:]])[:, vocabulary]

    def loss() -> Tensor:
        slope, offset, doubt_weight = fitted()[:, predicates]
        scaled = (scores.logit(1e-7) + lift[predicates]) * slope + offset + doubts * doubt_weight
        total = functional.binary_cross_entropy_with_logits(scaled, truth, reduction="sum")
        return (total + 20 * change.square().sum()) / (len(truth) + 1)

    _minimise([change], loss, 60)
    model.frame_calibration.copy_(fitted().detach())
    model.rare_lift.mul_(model.frame_calibration[0])


def calibrate_spans(model: PredicateModel, trials: list[Trial]) -> None:
    """Fit the chance that a candidate matches a true relation by the VidVRD protocol."""
    evidence, hits, weights = [], [], []
    for trial in trials:
        rows = take_rows(score_candidates(model, trial.pairs, trial.candidates), trial.known)
        evidence.append(trial.candidates.evidence[trial.known])
        repeats = np.isin([rows["subject_id"], rows["object_id"]], trial.spurious).any(axis=0)
        hits.append(trial.scorer.matches(as_predictions(rows)) & ~repeats)
        # Between counting every candidate alike and every video alike.
        weights.append(np.full(len(hits[-1]), 1 / np.sqrt(max(len(hits[-1]), 25))))
    if not sum(map(len, hits)):
        return
    inputs, truth, weight = (
        torch.tensor(np.concatenate(v), dtype=torch.float32) for v in (evidence, hits, weights)
    )
    torch.manual_seed(0)
    calibrator = SpanCalibrator()

    def loss() -> Tensor:
        total = functional.binary_cross_entropy_with_logits(
            calibrator(inputs), truth, weight, reduction="sum"
        )
        # Candidates of one video share their errors, so there is less evidence than it seems.
        size = torch.stack([p.square().sum() for p in calibrator.parameters()]).sum()
        return (total + _PENALTY * size) / weight.sum()

    _minimise(list(calibrator.parameters()), loss, 100)
    model.calibrator.load_state_dict(calibrator.state_dict())


def make_trial(view: View, reading: Reading) -> Trial:
    scene, candidates = view.scene, reading.candidates()
    tracks = (
        TrackedVideo(scene.info, scene.tracks, scene.tubelets) if view.noisy else view.video.video
    )
    return Trial(
        view.group,
        replace(view.example.pairs, box_features={}, union_features={}, pair_features={}),
        candidates,
        view.source.known[candidates.predicates],
        VideoScorer.on_tracks(view.video, tracks),
        view.spurious,
    )


def _read(model: PredicateModel, view: View) -> Reading:
    pairs = view.example.pairs
    return read_pairs(model, pairs, np.arange(len(pairs)), _FRAME_FLOOR)


def _frame_figures(model: Tempura, folds: Sequence[Videos]) -> dict[str, dict[str, float]]:
    measures: dict[str, tuple[FrameRecall, PooledPrecision]] = {}
    for view in _unseen_views(model, folds, for_spans=False):
        scene, predicates = view.scene, view.source.predicates
        if view.group not in measures:
            measures[view.group] = FrameRecall(predicates), PooledPrecision(predicates)
        tracks = TrackedVideo(scene.info, scene.tracks, scene.tubelets)
        predictions = as_predictions(_read(model, view).rows)
        for measure in measures[view.group]:
            measure.add(view.video, tracks, predictions, np.unique(scene.tubelets.frames))
    return {
        group: {name: recall.figures()["no"][name] for name in ("R@10", "mR@10")}
        | {"mean AP": precision.mean()}
        for group, (recall, precision) in measures.items()
    }


def _span_figures(model: PredicateModel, trials: list[Trial]) -> dict[str, dict[str, float]]:
    scores = defaultdict(list)
    for trial in trials:
        rows = take_rows(score_candidates(model, trial.pairs, trial.candidates), trial.known)
        best = as_predictions(best_relations(rows, 0)).best(PREDICTIONS_PER_VIDEO)
        scores[trial.group].append(trial.scorer(best))
    return {group: summarise(own) for group, own in scores.items()}


def _trials(model: PredicateModel, folds: Sequence[Videos], partner: Partner | None) -> list[Trial]:
    trials = []
    for view in _unseen_views(model, folds, for_spans=True):
        reading = _read(model, view)
        trials.append(make_trial(view, reading))
        if partner and (other := partner.read(view.source.name, view.video.name, reading.pairs)):
            pooled = make_trial(view, pool_opinions(reading, other)[0])
            trials.append(replace(pooled, group=f"{view.group}, beside tempura"))
    return trials


def validate(
    model: PredicateModel, folds: Sequence[Videos], partner: Partner | None = None
) -> dict[str, dict[str, float]]:
    """Calibrate `model` in place. Returns figures in percent, by data set and kind of track."""
    if isinstance(model, Tempura):
        _calibrate_frames(model, folds)
    trials = _trials(model, folds, partner)
    calibrate_spans(model, trials)
    figures = (
        _frame_figures(model, folds) if isinstance(model, Tempura) else _span_figures(model, trials)
    )
    return {group: {key: round(v, 2) for key, v in own.items()} for group, own in figures.items()}
