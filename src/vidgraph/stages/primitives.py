"""The primitive weights of a pair that the user describes, for search by example."""

from collections.abc import Sequence

import numpy as np
import torch

from vidgraph.models.catalog import Checkpoint
from vidgraph.models.checkpoints import load_model
from vidgraph.models.social_fabric import SocialFabric
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.scene import Scene
from vidgraph.schemas.tracks import Track, Tubelets
from vidgraph.schemas.vocabulary import normalise_name
from vidgraph.stages.pairs import describe_pairs


@torch.inference_mode()
def example_primitives(
    checkpoint: Checkpoint,
    *,
    subject: str,
    subject_box: Sequence[float],
    object: str,
    object_box: Sequence[float],
    width: int,
    height: int,
) -> np.ndarray:
    """(primitives,), summing to 1, for two still boxes (x1, y1, x2, y2) in such a picture."""
    model = load_model(checkpoint)
    if not isinstance(model, SocialFabric) or checkpoint.info.features:
        raise UsageError(
            "An example made of boxes needs a Social Fabric checkpoint that reads no pixels. "
            "Give an example from the corpus instead."
        )
    tracks = tuple(
        Track(track_id, normalise_name(label), 1.0, 0.0, 1.0, 0, 1)
        for track_id, label in enumerate((subject, object))
    )
    tubelets = Tubelets(
        track_ids=np.arange(2),
        frames=np.zeros(2, np.int64),
        times_s=np.zeros(2),
        boxes_xyxy=np.array([subject_box, object_box], np.float32),
        scores=np.ones(2, np.float32),
        interpolated=np.zeros(2, bool),
    )
    scene = Scene(VideoInfo(width, height, 1.0, 1, 1.0), 1.0, tracks, tubelets)
    namer = model.members[0]
    embedded = namer.embed(describe_pairs(scene, 1, model.features))
    return namer.primitive_weights(embedded)[0].numpy()
