"""The TEMPURA that a Social Fabric will run beside, for calibrating their mean probability."""

from collections.abc import Sequence

import numpy as np

from vidgraph.models.catalog import Checkpoint
from vidgraph.models.checkpoints import load_model
from vidgraph.models.layers import only_members
from vidgraph.models.precision import pack_layers
from vidgraph.schemas.architecture import SocialFabricShape
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.scene import PairFrames
from vidgraph.stages.predict import Reading, read_pairs
from vidgraph.training.datasets import Dataset
from vidgraph.training.holdout import Holdout, Judges
from vidgraph.training.recipe import Recipe


class Partner:
    """It judges a video only with members that never learned from it.

    Held-out sets follow from videos' names, and from the size of the data set that it learned.
    """

    def __init__(self, checkpoint: Checkpoint, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        info, shape = checkpoint.info, recipe.architecture
        if info.model != "tempura" or not isinstance(shape, SocialFabricShape):
            raise UsageError("--beside takes a tempura checkpoint, when training social-fabric.")
        if shape.spans == "proposal" or info.reversed_predicates:
            raise UsageError("A run never averages these two models. Leave out --beside.")
        if info.training["recipe"]["refit"]:
            raise UsageError("--beside needs held-out videos, which `refit` has not left it.")
        self._model = load_model(checkpoint)
        pack_layers(self._model.members)
        self.features = self._model.features
        self._judges: dict[tuple[str, str], Judges] = {}
        holdout, learned = Holdout(info), info.training["data"]
        for data in datasets:
            # A data set under another name may be part of any that it learned.
            size = learned.get(data.name, max(learned.values()))
            for name, judges in holdout.assign(data.train, size).items():
                self._judges[data.name, name] = judges

    def has_held_out(self, dataset: str, video: str) -> bool:
        return bool(self._judges[dataset, video].members)

    def read(self, dataset: str, video: str, pairs: PairFrames, *, fewest: bool) -> Reading | None:
        """None if no member held this video out."""
        if not self.has_held_out(dataset, video):
            return None
        with only_members(self._model, self._judges[dataset, video].panel(fewest=fewest)):
            return read_pairs(self._model, pairs, np.arange(len(pairs)), 1.0)
