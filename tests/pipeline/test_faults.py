"""Workers that crash, hang or run out of something. See `support.faults`."""

import psutil
import pytest
from support.corpus import read_tables, select, statuses, write_corpus, write_tracks
from support.rays import descendants

import vidgraph
from vidgraph.schemas.errors import SetupError

pytestmark = pytest.mark.usefixtures("shared_ray")


def run(tracks, out, **settings):
    return vidgraph.run(
        None, out, tracks=tracks, **{"models": "none", "progress": False} | settings
    )


def test_only_the_guilty_videos_fail(out, tmp_path):
    corpus = write_corpus(tmp_path / "tracks", 40)
    for name in ("clip00010-crash", "clip00025-memory", "once-crash"):
        write_tracks(corpus / f"{name}.json")

    summary = run(corpus, out, job={"attempts": 2})

    assert (summary.done, summary.failed) == (41, 2)
    found = statuses(out)
    assert found["clip00010-crash.json"] == (
        "failed",
        "Its worker process died: the decoder crashed, or memory ran out. "
        "Given up after 2 attempts.",
    )
    assert "MemoryError" in found["clip00025-memory.json"][1]
    assert select(out, "boxes", "count(*), count(DISTINCT video_id)") == [(41 * 30, 41)]


def test_a_hung_or_frozen_worker_is_ended(corpus, out):
    for name in ("hang", "freeze"):
        write_tracks(corpus / f"{name}.json")

    summary = run(corpus, out, job={"attempts": 1, "stall_s": 6})

    assert (summary.done, summary.failed) == (6, 2)
    assert all("It hung" in statuses(out)[name][1] for name in ("hang.json", "freeze.json"))
    assert not psutil.wait_procs(descendants("ray::process_bundle"), timeout=30)[1]


def test_a_full_disk_stops_the_job_and_blames_no_video(corpus, out):
    write_tracks(corpus / "full-disk.json")

    with pytest.raises(SetupError, match="temporary folder is full"):
        run(corpus, out)
    assert {status for status, _ in statuses(out).values()} <= {"done"}


def test_a_run_of_breakdowns_stops_the_job(out, tmp_path):
    for index in range(8):
        write_tracks(tmp_path / "tracks" / f"memory{index}.json")

    with pytest.raises(SetupError, match=r"4 videos in a row broke down.*MemoryError"):
        run(tmp_path / "tracks", out, job={"faults_in_a_row": 4})
    assert statuses(out) == {}


def test_a_killed_model_is_replaced(out, tmp_path):
    corpus = write_corpus(tmp_path / "tracks", 30)
    killed = []

    def kill_the_model_once(progress):
        if progress.videos_finished and not killed:
            killed.extend(descendants("ray::PredictorActor"))
            for process in killed:
                process.kill()

    summary = run(corpus, out, models="tempura", progress=kill_the_model_once)

    assert killed and summary.done == 30
    run(corpus, tmp_path / "unbroken", models="tempura")
    assert read_tables(out) == read_tables(tmp_path / "unbroken")


def test_a_gpu_that_the_cluster_lacks_is_not_waited_for_for_ever(corpus, out):
    with pytest.raises(SetupError, match="has had no GPU for this job"):
        run(corpus, out, models="tempura", device="cuda", job={"wait_for_nodes_s": 1})
