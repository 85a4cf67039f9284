"""How names are spelled, and what is known about predicates from their names alone."""

import re
import unicodedata
from functools import cache

KINDS = ("action", "spatial", "comparative")
"""In the order that one list shows them."""

UNKNOWN_LABEL = "object"

_COMPARATIVES = frozenset({"faster", "larger", "taller", "slower", "smaller", "shorter"})
# These two shape the models' outputs: a change to them needs a new checkpoint format.
_POSITIONS = (
    *("in_front_of", "on_the_side_of", "next_to", "left", "right", "front", "behind"),
    *("above", "beneath", "below", "inside", "in", "near", "away", "toward", "towards"),
)
_PATHS = ("past", "with")
_OTHER_SPATIAL = frozenset(
    {"on", "under", "over", "beside", "outside", "left_of", "right_of", "on_top_of", "underneath"}
)
RESTING_VERBS = frozenset({"stand", "sit", "lie", "stop"})
# After these, as in VidVRD, a position says where the subject is. `look_left` says no such thing.
_PLACING_VERBS = RESTING_VERBS | {"walk", "run", "jump", "creep", "swim", "fly", "move"}
_OPPOSITES = (
    ("left_of", "right_of"),
    ("over", "under"),
    ("inside", "outside"),
    ("left", "right"),
    ("front", "behind"),
    ("in_front_of", "behind"),
    ("above", "beneath"),
    ("above", "below"),
    ("toward", "away"),
    ("towards", "away"),
    ("larger", "smaller"),
    ("taller", "shorter"),
    ("faster", "slower"),
    ("looking_at", "not_looking_at"),
)


def normalise_name(name: str) -> str:
    """Lower case, with underscores for spaces and hyphens: `Traffic Light` is `traffic_light`."""
    return re.sub(r"[\s\-_]+", "_", unicodedata.normalize("NFC", name).strip().lower())


@cache
def split_predicate(predicate: str) -> tuple[str, str]:
    """The verb and the position of a predicate such as `walk_left`; either may be empty."""
    if predicate in _POSITIONS:
        return "", predicate
    for position in (*_POSITIONS, *_PATHS):
        if predicate.endswith(f"_{position}"):
            return predicate.removesuffix(f"_{position}"), position
    return predicate, ""


def predicate_kind(predicate: str) -> str:
    """Any predicate with a verb is an action, including those of users' own data sets."""
    if predicate in _COMPARATIVES:
        return "comparative"
    return "spatial" if predicate in _POSITIONS or predicate in _OTHER_SPATIAL else "action"


def side_of(predicate: str) -> str:
    """What a predicate can be the opposite of another by: `left` for `walk_left`."""
    verb, position = split_predicate(predicate)
    return position if position and verb in _PLACING_VERBS else predicate


def opposite_sides(side: str) -> tuple[str, ...]:
    """`right` for `left`, and `look_right` for `look_left`."""
    verb, position = split_predicate(side)
    if verb and position:
        return tuple(f"{verb}_{other}" for other in opposite_sides(position) if other in _POSITIONS)
    return tuple(pair[pair[0] == side] for pair in _OPPOSITES if side in pair)
