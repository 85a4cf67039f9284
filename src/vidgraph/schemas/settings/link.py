"""Settings of linking."""

from pydantic import Field

from vidgraph.schemas.settings.base import Settings


class LinkSettings(Settings):
    max_gap_s: float = Field(1.0, ge=0, le=30, description="Longest gap that a track bridges.")
