"""Finds a label's row in a checkpoint's class table. Imports no torch."""

from collections.abc import Sequence

import numpy as np

from vidgraph.models.word_vectors import spellings
from vidgraph.schemas.scene import PairFrames
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL

# Names that COCO, VidVRD, VidOR and trackers use for one thing.
_SYNONYMS = (
    ("person", "adult", "child", "baby", "man", "woman", "boy", "girl", "pedestrian", "people"),
    ("domestic_cat", "cat"),
    ("cattle", "cow", "cattle/cow"),
    ("sofa", "couch", "sofa/couch"),
    ("watercraft", "boat", "ship"),
    ("ball", "sports_ball", "ball/sports_ball"),
    ("airplane", "aircraft", "aeroplane", "plane"),
    ("motorcycle", "motorbike"),
    ("bicycle", "bike"),
    ("tv", "television", "tvmonitor", "screen/monitor"),
    ("dining_table", "table", "diningtable"),
    ("cell_phone", "cellphone", "phone"),
    ("giant_panda", "panda"),
)
_SYNONYMS_OF = {name: group for group in _SYNONYMS for name in group}


def synonyms(label: str) -> tuple[str, ...]:
    """The label, then its other names."""
    return (label, *(name for name in _SYNONYMS_OF.get(label, ()) if name != label))


# COCO's classes that never act. Word vectors put some beside animals: `tv` is nearest to `fox`.
_STILL_NAMES = """
    traffic_light fire_hydrant stop_sign parking_meter bench backpack umbrella handbag tie
    suitcase skis snowboard kite baseball_bat baseball_glove surfboard tennis_racket bottle
    wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog
    pizza donut cake chair potted_plant bed dining_table toilet tv laptop mouse remote keyboard
    cell_phone microwave oven toaster sink refrigerator book clock vase scissors teddy_bear
    hair_drier toothbrush couch sports_ball frisbee skateboard
"""
STILL_THINGS = frozenset(other for name in _STILL_NAMES.split() for other in synonyms(name))


class ClassIndex:
    """A label takes its own row, a synonym's, or that of its last word; else the unknown one."""

    def __init__(self, words: Sequence[str]) -> None:
        self._rows = {word: row for row, word in enumerate(words)}
        self.unknown = self._rows[UNKNOWN_LABEL]
        self._found: dict[str, int] = {}

    def row(self, label: str) -> int:
        if label not in self._found:
            names = [label]
            if label not in STILL_THINGS:  # a `hot_dog` is no dog
                names += [group[-1] for group in spellings(label)]
            known = (self._rows.get(other) for name in names for other in synonyms(name))
            self._found[label] = next((row for row in known if row is not None), self.unknown)
        return self._found[label]

    def rows(self, labels: Sequence[str]) -> np.ndarray:
        return np.array([self.row(label) for label in labels], dtype=np.int64)

    def box_rows(self, pairs: PairFrames) -> np.ndarray:
        return self.rows(pairs.labels)[pairs.boxes.tracks]
