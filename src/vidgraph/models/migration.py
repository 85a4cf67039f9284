"""Reads checkpoints of format 1 as the current format. Imports no torch.

Format 1 held one network where format 2 holds `members`, and knew less about a span.
"""

import re
from typing import Any

_ONE_PLAIN_NETWORK: dict[str, dict[str, Any]] = {
    "social-fabric": {"members": 1, "context": False, "waves": 0, "company": 0},
    "tempura": {"members": 1, "context": False, "waves": 0, "smoothing_s": 0.0, "norm": True}
    | {"skip_temporal": 0.0, "attention": None, "temporal_feed_forward": None},
}
_MEMBER_PARTS = re.compile(r"^namer\.|^(?=(?:subject_classes|object_classes|peg|memory|head)\.)")


def current_architecture(described: dict[str, Any]) -> dict[str, Any]:
    """The architecture of a checkpoint's header, with what its format left unsaid."""
    unsaid = _ONE_PLAIN_NETWORK[described["model"]] if described["format_version"] == 1 else {}
    return {**described["architecture"], **unsaid}


def current_name(format_1_name: str) -> str:
    return _MEMBER_PARTS.sub("members.0.", format_1_name)
