"""Fits the weights that turn a model's probabilities into the chance that a row is right."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.layers import SpanCalibrator
from vidgraph.models.tempura import Tempura
from vidgraph.models.tempura.model import FRAME_TERMS, calibrated_logits, pair_doubt
from vidgraph.schemas.scene import Columns, PairFrames, take_rows
from vidgraph.stages.predict import Reading, score_candidates
from vidgraph.stages.spans import Candidates
from vidgraph.training.examples import Videos
from vidgraph.training.metrics.frames import match_frames
from vidgraph.training.metrics.predictions import Predictions
from vidgraph.training.metrics.video import VideoScorer
from vidgraph.training.views import View

FRAME_FLOOR = 0.01
# On the span calibrator's weights, times the root of the candidates' total weight. It was chosen by
# cross-validation among held-out videos.
_PENALTY = 0.065
_SCORES_PER_VIDEO = 4000  # bounds the memory of calibration

Sample = tuple[np.ndarray, ...]
"""Columns of equal length: what a fit needs of one view."""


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


def frame_sample(view: View, reading: Reading) -> Sample:
    """Of the probabilities that are high enough to be written: predicate, value, doubt and hit."""
    probability, pairs = reading.probabilities, view.example.pairs
    cells = np.argwhere(view.example.known & (probability >= FRAME_FLOOR))
    rows, columns = cells[:: len(cells) // _SCORES_PER_VIDEO + 1].T
    scores = probability[rows, columns]
    ids = pairs.boxes.track_ids[[pairs.subjects[rows], pairs.objects[rows]]]
    frames = pairs.boxes.frames[pairs.subjects[rows]]
    names = np.array(reading.model.info.predicates, dtype=object)[columns]
    real = np.flatnonzero(~np.isin(ids, view.spurious).any(axis=0))
    guesses = Predictions(ids[0], names, ids[1], frames, frames + 1, scores).take(real)
    # A wrong class or a loose box makes a row wrong, whatever its predicate.
    hits = np.zeros(len(rows), np.float32)
    hits[real] = match_frames(view.video, view.tracks, guesses, np.unique(frames))[0]
    return columns, scores, pair_doubt(pairs)[rows], hits


def fit_frames(model: Tempura, samples: Sequence[Sample], videos: Videos) -> Tensor:
    """Platt scaling, one per vocabulary."""
    if not samples:
        return model.frame_calibration.clone()
    predicates, raw, doubts, truth = (
        torch.tensor(np.concatenate(c)) for c in zip(*samples, strict=True)
    )
    known_to = np.unique([source.known for source, _ in videos], axis=0)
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
    return fitted().detach().to(model.frame_calibration.device)


def span_sample(model: PredicateModel, trial: Trial) -> Sample:
    """Of the candidates: evidence, hit and weight."""
    rows = take_rows(score_candidates(model, trial.pairs, trial.candidates), trial.known)
    repeats = np.isin([rows["subject_id"], rows["object_id"]], trial.spurious).any(axis=0)
    hits = trial.scorer.matches(as_predictions(rows)) & ~repeats
    # Between counting every candidate alike and every video alike.
    weights = np.full(len(hits), max(len(hits), 25) ** -0.25)
    return trial.candidates.evidence[trial.known], hits, weights


def _fit_to_spans(calibrator: SpanCalibrator, part: nn.Module, samples: Sequence[Sample]) -> None:
    if not sum(len(sample[0]) for sample in samples):
        return
    inputs, truth, weight = (
        torch.from_numpy(np.concatenate(v, dtype=np.float32)) for v in zip(*samples, strict=True)
    )

    def loss() -> Tensor:
        total = functional.binary_cross_entropy_with_logits(
            calibrator(inputs), truth, weight, reduction="sum"
        )
        # Candidates of one video share their errors, so there is less evidence than it seems.
        size = torch.stack([p.square().sum() for p in calibrator.parameters()]).sum()
        return (total + _PENALTY * weight.sum().sqrt() * size) / weight.sum()

    calibrator.requires_grad_(False)
    _minimise(list(part.requires_grad_().parameters()), loss, 100)


def fit_spans(samples: Sequence[Sample]) -> SpanCalibrator:
    """The chance that a candidate matches a true relation by the VidVRD protocol."""
    torch.manual_seed(0)
    calibrator = SpanCalibrator()
    _fit_to_spans(calibrator, calibrator, samples)
    return calibrator


def refit_linear_part(model: PredicateModel, samples: Sequence[Sample]) -> nn.Linear:
    """What that part of the model's calibrator would be for other samples."""
    calibrator = deepcopy(model.calibrator).cpu()
    _fit_to_spans(calibrator, calibrator.linear, samples)
    return calibrator.linear.to(model.calibrator.linear.weight.device)
