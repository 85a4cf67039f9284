"""A head with cores alone, and workers that declare a GPU, all on this machine.

The workers act as if they lacked the driver's files.
"""

import pytest
from support.corpus import read_tables, write_tracks
from support.detr import write_quick_detr
from support.rays import descendants, ray_cluster
from support.videos import moving_square, write_video

import vidgraph

VIDEOS = 10


@pytest.fixture(scope="module")
def nodes():
    with ray_cluster(num_cpus=1, hook="hide_the_drivers_disk") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "videos").mkdir()
    for seed in range(VIDEOS):
        write_video(folder / "videos" / f"v{seed}.mp4", moving_square(25, seed=seed))
        write_tracks(
            folder / "tracks" / f"v{seed}.json", seed, frames=25, fps=25, width=160, height=96
        )
    settings = {"tracks": folder / "tracks", "weights": write_quick_detr(folder / "detr", 96)}
    return lambda out, progress: vidgraph.run(folder / "videos", out, progress=progress, **settings)


def actor_nodes():
    """Per class of live actor, the nodes that it is on."""
    import ray

    found = {}
    for actor in ray._private.state.actors().values():
        if actor["State"] == "ALIVE":
            found.setdefault(actor["ActorClassName"], set()).add(actor["Address"]["NodeID"])
    return found


def test_models_follow_the_gpu_and_a_lost_worker_or_node_loses_nothing(nodes, job, tmp_path):
    gpu_node = nodes.add(num_cpus=1, num_gpus=1)
    placements = []
    job(tmp_path / "unbroken", lambda p: p.videos_finished and placements.append(actor_nodes()))
    on_gpu = {"DetectorActor": {gpu_node.node_id}, "PredictorActor": {gpu_node.node_id}}
    on_head = {"DriverDisk": {nodes.head.node_id}}
    assert placements and all(placement == on_gpu | on_head for placement in placements)

    struck = []

    def strike(progress):
        if not struck and (workers := descendants("ray::process_bundle")):
            workers[0].kill()
            struck.append("worker")
        elif len(struck) == 1 and 0 < progress.videos_finished < VIDEOS:
            nodes.kill(gpu_node)
            struck.append("node")

    summary = job(tmp_path / "broken", strike)

    assert struck == ["worker", "node"] and summary.done == VIDEOS
    assert read_tables(tmp_path / "broken") == read_tables(tmp_path / "unbroken")


def test_a_job_that_needs_a_gpu_starts_when_one_joins(nodes, corpus, out):
    """The declared GPU is no real one, so the job gets as far as saying that."""
    joined = []

    def join_late(_):
        joined.append(nodes.add(num_cpus=1, num_gpus=1) if len(joined) == 5 else None)

    with pytest.raises(vidgraph.VidgraphError, match="declares a GPU, but PyTorch cannot use"):
        vidgraph.run(None, out, tracks=corpus, device="cuda", progress=join_late)
    nodes.kill(joined[5])
