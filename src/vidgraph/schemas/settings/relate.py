"""Settings of the predicate stages."""

from pydantic import Field

from vidgraph.schemas.settings.base import Settings

DEFAULT_MIN_SCORE = 0.3


class RelateSettings(Settings):
    neighbours: int = Field(
        8, ge=1, le=100, description="How many of its nearest tracks each track is paired with."
    )
