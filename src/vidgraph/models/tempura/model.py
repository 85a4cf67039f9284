"""The whole of TEMPURA after the detector: OSPU, PEG, MDU and GMM head."""

import numpy as np
import torch
from torch import Tensor, nn

from vidgraph.models.layers import Blend, ClassTable, SpanCalibrator, pixel_vectors, tensor_like
from vidgraph.models.tempura.heads import MemoryDiffusion, MixtureHead, Prediction
from vidgraph.models.tempura.ospu import Ospu, class_sequences, track_sequences
from vidgraph.models.tempura.peg import Peg
from vidgraph.schemas.architecture import TempuraShape
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.runs import changes, run_bounds
from vidgraph.schemas.scene import PairFrames

_ROWS_PER_STEP = 4096


def pair_doubt(pairs: PairFrames) -> np.ndarray:
    """0 for a pair of tracks that are given as true, and larger the lower their scores are."""
    doubt = np.sqrt(1 - pairs.boxes.track_scores.clip(0, 1))
    return doubt[pairs.subjects] + doubt[pairs.objects]


class Tempura(nn.Module):
    def __init__(self, info: CheckpointInfo) -> None:
        super().__init__()
        self.info = info
        self.shape = shape = TempuraShape.model_validate(info.architecture)
        self.features = (*(["layout"] if shape.layout else []), *info.features)
        self.subject_classes = ClassTable(info.words, shape.class_size)
        self.object_classes = ClassTable(info.words, shape.class_size)
        self.class_index = self.subject_classes.index
        self.class_dropout = nn.Dropout(shape.class_dropout)
        self.ospu = None
        if shape.ospu_layers:
            self.ospu_classes = ClassTable(info.words, shape.class_size)
            self.ospu = Ospu(shape, info.features.get("visual", 0), len(info.classes))
        self.peg = Peg(info, shape)
        self.memory = None
        if shape.memory_weight:
            self.memory = MemoryDiffusion(self.peg.width, len(info.predicates), shape.memory_weight)
        self.head = MixtureHead(self.peg.width, info.predicates, shape)
        # Per predicate, fitted on validation data: weights of the logit, of 1, and of `doubt`.
        identity = torch.tensor([[1.0], [0.0], [0.0]]).repeat(1, len(info.predicates))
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

    def embed(
        self,
        pairs: PairFrames,
        class_logits: Tensor | None = None,
        box_classes: np.ndarray | None = None,
        blend: Blend | None = None,
    ) -> Tensor:
        """r_tem. Boxes have their tracks' labels, unless `box_classes` gives rows of the tables.

        A label counts as far as its track's score; the OSPU's `class_logits` fill the rest.
        """
        rows = self.subject_classes.box_rows(pairs) if box_classes is None else box_classes
        class_count = len(self.info.classes)
        doubt = (1 - pairs.boxes.track_scores.clip(0, 1)) * (rows < class_count)
        vectors = []
        for table in (self.subject_classes.weight, self.object_classes.weight):
            given = table[tensor_like(rows, table)]
            if class_logits is not None:
                judged = class_logits.detach().softmax(1) @ table[:class_count]
                given = torch.lerp(given, judged, tensor_like(doubt, table)[:, None])
            vectors.append(self.class_dropout(given))
        return self.peg(pairs, vectors[0], vectors[1], blend)

    def forward(self, pairs: PairFrames) -> Prediction:
        """For tracked pairs, before calibration. The MDU is bypassed, as in the paper's tests."""
        doubtful = self.ospu is not None and (pairs.boxes.track_scores < 1).any()
        class_logits = self.classify(pairs)[1] if doubtful else None
        # Pairs attend only within their subject's track, so tracks can be read a few at a time.
        starts, _ = run_bounds(pairs.boxes.tracks[pairs.subjects])
        cuts = starts[changes(starts // _ROWS_PER_STEP)][1:]
        parts = map(pairs.take, np.split(np.arange(len(pairs)), cuts)) if len(cuts) else [pairs]
        steps = [self.head(self.embed(part, class_logits)) for part in parts]
        return Prediction(*map(torch.cat, zip(*steps, strict=True)))

    def frame_scores(self, pairs: PairFrames, probability: Tensor) -> Tensor:
        """The scores of `frame_relations`."""
        slope, offset, doubt_weight = self.frame_calibration
        doubt = tensor_like(pair_doubt(pairs), probability)[:, None]
        return (
            probability.logit(1e-7) * slope + doubt * doubt_weight + offset + self.rare_lift
        ).sigmoid()
