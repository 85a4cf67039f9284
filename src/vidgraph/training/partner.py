"""The TEMPURA that a Social Fabric will run beside, for calibrating their mean probability."""

from collections.abc import Sequence

import numpy as np

from vidgraph.models.catalog import Checkpoint
from vidgraph.models.checkpoints import load_model
from vidgraph.models.layers import only_fold
from vidgraph.schemas.architecture import SocialFabricShape
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.scene import PairFrames
from vidgraph.stages.predict import Reading, read_pairs
from vidgraph.training.datasets import Dataset
from vidgraph.training.datasets.dataset import assign_folds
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
        own = info.training["recipe"]
        if own["refit"]:
            raise UsageError("--beside needs held-out videos, which `refit` has not left it.")
        self._model = load_model(checkpoint)
        self.features = self._model.features
        self._fold_count = own.get("folds", 1)
        self._folds: dict[tuple[str, str], int] = {}
        for data in datasets:
            # A data set under another name may be part of any that it learned.
            learned = info.training["data"]
            sizes = [learned[data.name]] if data.name in learned else learned.values()
            share = own["validation_share"]
            each = np.array([assign_folds(data.train, share, self._fold_count, n) for n in sizes])
            folds = np.where((each == each[0]).all(axis=0), each[0], -1).tolist()
            self._folds |= {(data.name, v.name): f for v, f in zip(data.train, folds, strict=True)}

    def read(self, dataset: str, video: str, pairs: PairFrames) -> Reading | None:
        """None if no member held this video out."""
        if (fold := self._folds[dataset, video]) < 0:
            return None
        with only_fold(self._model, fold, self._fold_count):
            return read_pairs(self._model, pairs, np.arange(len(pairs)), 1.0)
