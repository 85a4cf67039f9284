"""Settings of scheduling. None of them changes a result."""

from pydantic import Field

from vidgraph.schemas.settings.base import Settings


class JobSettings(Settings):
    attempts: int = Field(2, ge=1, le=10, description="Tries for a video that crashes or hangs.")
