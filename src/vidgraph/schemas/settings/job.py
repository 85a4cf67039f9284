"""Settings of scheduling. None of them changes a result."""

from pydantic import Field

from vidgraph.schemas.settings.base import Settings


class JobSettings(Settings):
    attempts: int = Field(3, ge=1, le=10, description="Tries for a video that crashes or hangs.")
    stall_s: float = Field(
        60,
        gt=0,
        description="Seconds without progress after which a video counts as hung. "
        "A model gets ten times as long to load or to answer.",
    )
    faults_in_a_row: int = Field(
        25,
        ge=1,
        description="The job stops once this many videos crash or hang with no success between "
        "them, since the set-up is then the likely cause.",
    )
    commit_s: float = Field(
        120,
        gt=0,
        description="Longest time that finished videos wait to be committed. "
        "A young job commits more often.",
    )
    part_mb: float = Field(
        128, gt=0, description="Finished videos are committed once their rows are this large."
    )
    cpus: int | None = Field(None, ge=1, description="Most cores to use per node. Default: all.")
    detectors_per_gpu: int = Field(
        1, ge=1, le=8, description="Detector processes that share a GPU, if one cannot fill it."
    )
    wait_for_nodes_s: float | None = Field(
        None,
        ge=0,
        description="How long to wait while the cluster cannot run the job. Default: 30, and up "
        "to 900 while its nodes are busy or its autoscaler is adding one.",
    )
