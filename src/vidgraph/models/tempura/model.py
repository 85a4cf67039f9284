"""The whole of TEMPURA after the detector: OSPU, PEG, MDU and GMM head."""

import numpy as np
import torch
from torch import Tensor, nn

from vidgraph.models.layers import (
    Blend,
    ClassTable,
    Dropout,
    Members,
    SpanCalibrator,
    pixel_vectors,
    tensor_like,
    window_means,
)
from vidgraph.models.tempura.heads import MemoryDiffusion, MixtureHead, Prediction
from vidgraph.models.tempura.ospu import Ospu, class_sequences, track_sequences
from vidgraph.models.tempura.peg import PairTokens, Peg
from vidgraph.schemas.architecture import TempuraShape
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.runs import changes, run_bounds, time_windows
from vidgraph.schemas.scene import PairFrames

FRAME_TERMS = 4
_ROWS_PER_STEP = 2048


def pair_doubt(pairs: PairFrames) -> np.ndarray:
    """0 for a pair of tracks that are given as true, and larger the lower their scores are."""
    doubt = np.sqrt(1 - pairs.boxes.track_scores.clip(0, 1))
    return doubt[pairs.subjects] + doubt[pairs.objects]


def calibrated_logits(logits: Tensor, doubt: Tensor, weights: Tensor) -> Tensor:
    """Doubtful tracks lower a score and flatten it, and true ones have a line to themselves."""
    slope, offset, doubt_offset, doubt_slope = weights
    return logits * slope * (doubt * doubt_slope).exp() + offset + doubt * doubt_offset


class Member(nn.Module):
    """One network of the ensemble: all that follows the OSPU, for these predicates."""

    def __init__(
        self, info: CheckpointInfo, shape: TempuraShape, predicates: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.predicates = predicates
        self.columns = np.array([info.predicates.index(name) for name in predicates])
        self.subject_classes = ClassTable(info.words, shape.class_size)
        self.object_classes = ClassTable(info.words, shape.class_size)
        self.class_dropout = Dropout(shape.class_dropout)
        self.peg = Peg(info, shape)
        self.memory, width = None, self.peg.width
        if shape.memory_weight:
            inner = shape.attention or width
            self.memory = MemoryDiffusion(width, inner, len(predicates), shape.memory_weight)
        self.head = MixtureHead(width, predicates, shape)

    def embed(self, tokens: PairTokens, blend: Blend | None = None) -> Tensor:
        """r_tem, (P, width)."""
        subjects, objects = (
            self.class_dropout(tokens.class_vectors(table.weight))
            for table in (self.subject_classes, self.object_classes)
        )
        return self.peg(tokens, subjects, objects, blend)


class Tempura(nn.Module):
    def __init__(self, info: CheckpointInfo) -> None:
        super().__init__()
        self.info = info
        self.shape = shape = TempuraShape.model_validate(info.architecture)
        self.features = (*shape.geometry_features, *info.features)
        self.ospu = None
        if shape.ospu_layers:
            self.ospu_classes = ClassTable(info.words, shape.class_size)
            self.ospu = Ospu(shape, info.features.get("visual", 0), len(info.classes))
        vocabularies = info.member_predicates or (info.predicates,) * shape.members
        self.members = Members(Member(info, shape, predicates) for predicates in vocabularies)
        self.class_index = self.members[0].subject_classes.index
        # Per predicate, fitted on validation data: the weights in `calibrated_logits`.
        identity = torch.eye(FRAME_TERMS, 1).repeat(1, len(info.predicates))
        self.frame_calibration = nn.Parameter(identity, requires_grad=False)
        # Added to the logits of `frame_relations` only, where it lifts rare predicates.
        self.rare_lift = nn.Parameter(torch.zeros(len(info.predicates)), requires_grad=False)
        self.calibrator = SpanCalibrator()

    def classify(
        self, pairs: PairFrames, class_scores: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """The OSPU's h and class logits for each box.

        Sequences are tracks. With a detector's `class_scores`, (R, classes), for frames without
        tracks, they are the paper's: all boxes with the same best class.
        """
        if self.ospu is None:
            raise ValueError("This checkpoint has no OSPU.")
        if class_scores is None:
            classes = self.ospu_classes(pairs)
            sequences = track_sequences(pairs.boxes, self.shape.ospu_boxes)
        else:
            table = self.ospu_classes.weight[: class_scores.shape[1]]
            classes = tensor_like(class_scores.astype(np.float32), table) @ table
            sequences = class_sequences(class_scores.argmax(1), pairs.boxes.frames)
        parts = [classes]
        if "visual" in self.info.features:
            parts.insert(0, pixel_vectors(pairs.box_features["visual"], classes))
        return self.ospu(parts, tensor_like(pairs.boxes.unit_xyxy, classes), *sequences)

    def tokens(
        self,
        pairs: PairFrames,
        class_logits: Tensor | None = None,
        box_classes: np.ndarray | None = None,
    ) -> PairTokens:
        """Boxes have their tracks' labels, unless `box_classes` gives rows of the class tables."""
        rows = self.class_index.box_rows(pairs) if box_classes is None else box_classes
        return PairTokens(pairs, rows, class_logits, self.shape, self.rare_lift)

    def judge(self, tokens: PairTokens) -> Prediction:
        """The members as one larger mixture, in which each vocabulary has the same weight.

        The MDU is bypassed, as in the paper's tests.
        """
        sums = self.rare_lift.new_zeros(len(self.info.predicates), 4, len(tokens.pairs))
        weights = np.zeros(len(sums), np.float32)
        for predicates in dict.fromkeys(member.predicates for member in self.members):
            alike = [member for member in self.members if member.predicates == predicates]
            each = [member.head(member.embed(tokens)) for member in alike]
            probability, aleatoric, epistemic = map(torch.stack, zip(*each, strict=True))
            moments = [probability, probability.square(), aleatoric, epistemic]
            means = torch.stack([values.mean(0).T for values in moments], dim=1)
            sums.index_add_(0, tensor_like(alike[0].columns, sums), means)
            weights[alike[0].columns] += 1
        mean, square, aleatoric, within = sums.permute(1, 2, 0) / tensor_like(weights, sums)
        return Prediction(mean, aleatoric, within + (square - mean.square()).clamp(min=0))

    def _smooth(self, pairs: PairFrames, prediction: Prediction) -> Prediction:
        if not self.shape.smoothing_s:
            return prediction
        windows = time_windows(pairs.runs, pairs.times_s, self.shape.smoothing_s)
        starts, ends = (tensor_like(rows, self.rare_lift) for rows in windows)
        return Prediction(*(window_means(values, starts, ends) for values in prediction))

    def forward(self, pairs: PairFrames) -> Prediction:
        """For tracked pairs, before calibration."""
        doubtful = self.ospu is not None and (pairs.boxes.track_scores < 1).any()
        class_logits = self.classify(pairs)[1] if doubtful else None
        # Pairs attend only within their subject's track, so tracks can be read a few at a time.
        starts, _ = run_bounds(pairs.boxes.tracks[pairs.subjects])
        cuts = starts[changes(starts // _ROWS_PER_STEP)][1:]
        parts = map(pairs.take, np.split(np.arange(len(pairs)), cuts)) if len(cuts) else [pairs]
        steps = [self._smooth(part, self.judge(self.tokens(part, class_logits))) for part in parts]
        return Prediction(*map(torch.cat, zip(*steps, strict=True)))

    def frame_scores(self, pairs: PairFrames, probability: Tensor) -> Tensor:
        """The scores of `frame_relations`."""
        doubt = tensor_like(pair_doubt(pairs), probability)[:, None]
        logits = probability.logit(1e-7) + self.rare_lift
        return calibrated_logits(logits, doubt, self.frame_calibration).sigmoid()
