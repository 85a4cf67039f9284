"""Calibrates a trained model's scores on held-out videos, true and noisy, and measures it there."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.layers import SpanCalibrator
from vidgraph.models.tempura import Tempura
from vidgraph.models.tempura.model import FRAME_TERMS, calibrated_logits, pair_doubt
from vidgraph.schemas.scene import Columns, PairFrames, take_rows
from vidgraph.schemas.settings.relate import DEFAULT_MIN_SCORE
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.predict import (
    Reading,
    best_relations,
    pool_opinions,
    read_pairs,
    score_candidates,
)
from vidgraph.stages.spans import Candidates
from vidgraph.training.examples import Videos
from vidgraph.training.metrics.calibration import FilterQuality
from vidgraph.training.metrics.frames import FrameRecall, PooledPrecision, match_frames
from vidgraph.training.metrics.predictions import Predictions
from vidgraph.training.metrics.video import PREDICTIONS_PER_VIDEO, VideoScorer, summarise
from vidgraph.training.partner import Partner
from vidgraph.training.views import View, unseen_views

_FRAME_FLOOR = 0.01
# On the span calibrator's weights, times the root of the candidates' total weight. That fits what
# cross-validation chose for 115 held-out videos and for 800.
_PENALTY = 0.03
_SCORES_PER_VIDEO = 4000  # bounds the memory of calibration


@dataclass(frozen=True, slots=True)
class Trial:
    """A model's candidates on a view."""

    group: str
    pairs: PairFrames
    candidates: Candidates
    known: np.ndarray  # per candidate: whether this data set labels its predicate
    scorer: VideoScorer
    spurious: list[int]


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
    for view in unseen_views(model, folds):
        example = view.example
        with torch.inference_mode():
            probability = model(example.pairs).probability.cpu().numpy()
        cells = np.argwhere(example.known & (probability >= _FRAME_FLOOR))
        rows, columns = cells[:: len(cells) // _SCORES_PER_VIDEO + 1].T
        scores, pairs = probability[rows, columns], example.pairs
        ids = pairs.boxes.track_ids[[pairs.subjects[rows], pairs.objects[rows]]]
        frames = pairs.boxes.frames[pairs.subjects[rows]]
        names = np.array(model.info.predicates, dtype=object)[columns]
        real = np.flatnonzero(~np.isin(ids, view.spurious).any(axis=0))
        guesses = Predictions(ids[0], names, ids[1], frames, frames + 1, scores).take(real)
        # A wrong class or a loose box makes a row wrong, whatever its predicate.
        hits = np.zeros(len(rows), np.float32)
        hits[real] = match_frames(view.video, view.tracks, guesses, np.unique(frames))[0]
        samples.append((columns, scores, pair_doubt(pairs)[rows], hits))
    if not samples:
        return
    predicates, raw, doubts, truth = (
        torch.tensor(np.concatenate(c)) for c in zip(*samples, strict=True)
    )
    known_to = np.unique([source.known for videos in folds for source, _ in videos], axis=0)
    vocabulary = torch.tensor(np.unique(known_to, axis=1, return_inverse=True)[1].reshape(-1))
    logits = raw.logit(1e-7) + model.rare_lift.detach().cpu()[predicates]
    change = torch.zeros(FRAME_TERMS, int(vocabulary.max()) + 1, requires_grad=True)

    def fitted() -> Tensor:
        return torch.cat([change[:1].exp(), change[1:]])[:, vocabulary]

    def loss() -> Tensor:
        scaled = calibrated_logits(logits, doubts, fitted()[:, predicates])
        total = functional.binary_cross_entropy_with_logits(scaled, truth, reduction="sum")
        return (total + 20 * change.square().sum()) / (len(truth) + 1)

    _minimise([change], loss, 60)
    model.frame_calibration.copy_(fitted().detach())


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
        return (total + _PENALTY * weight.sum().sqrt() * size) / weight.sum()

    _minimise(list(calibrator.parameters()), loss, 100)
    model.calibrator.load_state_dict(calibrator.state_dict())


def make_trial(view: View, reading: Reading, group: str) -> Trial | None:
    video, scene = view.video, view.scene
    if view.timeline and not reading.proposals:
        video, scene = view.timeline.video, view.timeline.fill(scene)
        if not (stretched := view.timeline.stretch(reading, scene)):
            return None
        reading = stretched
    candidates = reading.candidates()
    tracks = TrackedVideo(scene.info, scene.tracks, scene.tubelets) if view.noisy else video.video
    return Trial(
        group,
        replace(reading.pairs, box_features={}, union_features={}, pair_features={}),
        candidates,
        view.source.known[candidates.predicates],
        VideoScorer.on_tracks(video, tracks),
        view.spurious,
    )


def _read(model: PredicateModel, view: View) -> Reading:
    pairs = view.example.pairs
    return read_pairs(model, pairs, np.arange(len(pairs)), _FRAME_FLOOR)


def _filter_figures(quality: FilterQuality) -> dict[str, float]:
    figures = quality.figures()
    return {"precision": figures["precision"], "ECE": 100 * figures["calibration_error"]}


def _frame_figures(model: Tempura, folds: Sequence[Videos]) -> dict[str, dict[str, float]]:
    measures: dict[str, tuple[FrameRecall, PooledPrecision, FilterQuality]] = {}
    for view in unseen_views(model, folds):
        scene, known = view.scene, view.source.predicates
        recall, precision, quality = measures.setdefault(
            view.group, (FrameRecall(known), PooledPrecision(known), FilterQuality())
        )
        frames, rows = np.unique(scene.tubelets.frames), as_predictions(_read(model, view).rows)
        for measure in (recall, precision):
            measure.add(view.video, view.tracks, rows, frames)
        passed = rows.take((rows.scores >= DEFAULT_MIN_SCORE) & np.isin(rows.predicates, known))
        hits, true = match_frames(view.video, view.tracks, passed, frames)
        quality.add(passed.scores, hits, len(true))
    return {
        group: {name: recall.figures()["no"][name] for name in ("R@10", "mR@10")}
        | {"mean AP": precision.mean()}
        | _filter_figures(quality)
        for group, (recall, precision, quality) in measures.items()
    }


def _span_figures(model: PredicateModel, trials: list[Trial]) -> dict[str, dict[str, float]]:
    scores, qualities = defaultdict(list), defaultdict[str, FilterQuality](FilterQuality)
    for trial in trials:
        rows = take_rows(score_candidates(model, trial.pairs, trial.candidates), trial.known)
        best = as_predictions(best_relations(rows, 0)).best(PREDICTIONS_PER_VIDEO)
        score, passed = trial.scorer(best), best.scores >= DEFAULT_MIN_SCORE
        scores[trial.group].append(score)
        qualities[trial.group].add(best.scores[passed], score.hits[passed], score.truth_count)
    return {name: summarise(own) | _filter_figures(qualities[name]) for name, own in scores.items()}


def _trials(model: PredicateModel, folds: Sequence[Videos], partner: Partner | None) -> list[Trial]:
    trials = []
    for view in unseen_views(model, folds):
        reading = _read(model, view)
        trials.append(make_trial(view, reading, view.group))
        if partner and (other := partner.read(view.source.name, view.video.name, reading.pairs)):
            pooled, _ = pool_opinions(reading, other)
            trials.append(make_trial(view, pooled, f"{view.group}, beside tempura"))
    return [trial for trial in trials if trial]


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
