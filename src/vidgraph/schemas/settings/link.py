"""Settings of linking."""

from pydantic import Field

from vidgraph.schemas.settings.base import Settings


class LinkSettings(Settings):
    max_gap_s: float = Field(1.0, ge=0, le=30, description="Longest gap that a track bridges.")
    confident_score: float = Field(
        0.9, ge=0, le=1, description="Lowest score of a detection that counts towards `min_seen_s`."
    )
    min_seen_s: float = Field(
        0.6,
        ge=0,
        le=10,
        description="A track is kept if it is detected confidently for this long in all, or for "
        "half of a shorter shot.",
    )
