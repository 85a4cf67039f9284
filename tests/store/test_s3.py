"""Jobs against a real S3 server, such as the one that `.ci/with-s3` starts."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pyarrow import fs
from support.corpus import read_tables, statuses, write_corpus, write_tracks
from support.detr import write_quick_detr
from support.videos import moving_square, write_video

import vidgraph
from vidgraph.pipeline.session import local_ray
from vidgraph.store.lock import Lease

VIDGRAPH = [sys.executable, "-m", "vidgraph"]


class Bucket:
    def __init__(self, server):
        self.server, self.name = server, f"test-{secrets.token_hex(4)}"
        self._options = f"endpoint_override={server.hostname}:{server.port}"
        self._options += "&scheme=http&region=us-east-1"
        self.filesystem, _ = fs.FileSystem.from_uri(self.uri("") + "&allow_bucket_creation=true")
        self.filesystem.create_dir(self.name)

    def uri(self, key, login=None):
        login = f"{self.server.username}:{self.server.password}@" if login is None else login
        return f"s3://{login}{self.name}/{key}?{self._options}"

    def upload(self, folder, key):
        for path in folder.iterdir():
            with self.filesystem.open_output_stream(f"{self.name}/{key}/{path.name}") as stream:
                stream.write(path.read_bytes())

    def download(self, key, folder):
        for info in self.files(key):
            target = folder / info.path.removeprefix(f"{self.name}/{key}/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(self.filesystem.open_input_stream(info.path).read())
        return folder

    def files(self, key):
        selector = fs.FileSelector(f"{self.name}/{key}", recursive=True, allow_not_found=True)
        return [info for info in self.filesystem.get_file_info(selector) if info.is_file]

    def keys_in(self, *texts):
        keys = (self.server.username, self.server.password)
        return [text for text in texts if any(key in text for key in keys)]


@pytest.fixture(scope="module")
def server(needs):
    needs(os.environ.get("VIDGRAPH_TEST_S3"), "an S3 server: run the tests under .ci/with-s3")
    with pytest.MonkeyPatch.context() as patch:
        # Without these, the client asks a cloud metadata address where it is.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        yield urlsplit(os.environ["VIDGRAPH_TEST_S3"])


@pytest.fixture
def bucket(server):
    return Bucket(server)


@pytest.fixture(scope="module")
def shared_ray(server):
    with local_ray(num_cpus=2):
        yield


def command(*arguments, **variables):
    options = {"capture_output": True, "text": True, "env": os.environ | variables}
    return subprocess.run([*VIDGRAPH, *arguments], **options)


def run_tracks(bucket, progress=False):
    tracks = bucket.uri("tracks")
    return vidgraph.run(None, bucket.uri("out"), tracks=tracks, models="none", progress=progress)


def by_stem(tables):
    """Rows without what depends on where the input lies."""
    return {
        table: [(row[0].rpartition("-")[0], *row[1 + (table == "videos") :]) for row in rows]
        for table, rows in tables.items()
    }


def test_videos_and_tracks_on_s3_give_the_tables_of_a_local_run(bucket, shared_ray, tmp_path):
    videos, tracks = tmp_path / "videos", tmp_path / "tracks"
    videos.mkdir()
    for seed, name in enumerate(["plain", "día 1+2 #3 100%"]):
        write_video(videos / f"{name}.mp4", moving_square(25, seed=seed))
        write_tracks(tracks / f"{name}.json", seed, frames=25, fps=25, width=160, height=96)
    bucket.upload(videos, "in/videos")
    bucket.upload(tracks, "in/tracks")
    settings = {"weights": write_quick_detr(tmp_path / "detr", 96), "progress": False}

    vidgraph.run(videos, tmp_path / "local", tracks=tracks, **settings)
    summary = vidgraph.run(
        bucket.uri("in/videos"), bucket.uri("out"), tracks=bucket.uri("in/tracks"), **settings
    )

    assert (summary.done, summary.out) == (2, f"s3://{bucket.name}/out")
    tables = read_tables(bucket.download("out", tmp_path / "copy"))
    assert tables["relations"] and tables["features/visual"]
    assert by_stem(tables) == by_stem(read_tables(tmp_path / "local"))

    keys = {"AWS_ACCESS_KEY_ID": bucket.server.username}
    keys["AWS_SECRET_ACCESS_KEY"] = bucket.server.password
    out = bucket.uri("out", login="")
    status = json.loads(command("status", out, "--json", **keys).stdout)
    assert (status["done"], status["failed"]) == (2, 0)
    sql = "SELECT count(*) AS n FROM relations"
    counted = json.loads(command("query", out, "--sql", sql, "--json", **keys).stdout)
    assert counted == [{"n": len(tables["relations"])}]
    assert (
        len(json.loads(command("query", out, "* * *", "--limit=1", "--json", **keys).stdout)) == 1
    )


def test_a_rerun_does_only_new_and_changed_objects(bucket, shared_ray, tmp_path):
    def parts():
        return {(i.path, i.mtime_ns) for i in bucket.files("out") if i.extension == "parquet"}

    bucket.upload(write_corpus(tmp_path / "first", 3), "tracks")
    assert run_tracks(bucket).processed == 3
    before = parts()
    assert run_tracks(bucket).processed == 0 and parts() == before

    write_tracks(tmp_path / "second" / "clip00000.json", objects=5)
    write_tracks(tmp_path / "second" / "new.json")
    bucket.upload(tmp_path / "second", "tracks")
    summary = run_tracks(bucket)

    assert (summary.processed, summary.done) == (2, 4)
    assert len(read_tables(bucket.download("out", tmp_path / "copy"))["tracks"]) == 5 + 3 * 3


def test_a_second_writer_is_refused_while_status_works(bucket, shared_ray, tmp_path):
    bucket.upload(write_corpus(tmp_path / "tracks", 2), "tracks")
    seen = []

    def interfere(progress):
        if progress.videos_finished and not seen:
            tracks, out = bucket.uri("tracks"), bucket.uri("out")
            seen.append(command("run", "--tracks", tracks, "-o", out, "--models", "none"))
            seen.append(command("status", out, "--json"))

    assert run_tracks(bucket, interfere).done == 2

    second, status = seen
    assert second.returncode == 2
    assert f"Another run is writing to s3://{bucket.name}/out." in second.stderr
    assert json.loads(status.stdout)["state"] == "running"


@contextmanager
def killed_afterwards(script, *arguments):
    """Runs a Python script until it prints a line, and then the block."""
    call = [sys.executable, "-c", f"import sys, time\n{script}", *arguments]
    with subprocess.Popen(call, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def test_a_killed_job_is_resumed(bucket, shared_ray, tmp_path):
    bucket.upload(write_corpus(tmp_path / "first", 2), "tracks")
    run_tracks(bucket)
    bucket.upload(write_corpus(tmp_path / "more", 4), "tracks/more")
    job = (
        "import vidgraph\n"
        "def hang(progress): progress.videos_finished and (print(flush=True), time.sleep(600))\n"
        "vidgraph.run(None, sys.argv[1], tracks=sys.argv[2], models='none', progress=hang)"
    )
    with killed_afterwards(job, bucket.uri("out"), bucket.uri("tracks")):
        pass
    assert (
        json.loads(command("status", bucket.uri("out"), "--json").stdout)["state"] == "interrupted"
    )

    summary = run_tracks(bucket)

    assert summary.done == 6 and summary.processed <= 4
    copy = bucket.download("out", tmp_path / "copy")
    assert len(read_tables(copy)["videos"]) == 6 and len(read_tables(copy)["tracks"]) == 6 * 3


def test_the_lock_of_another_machine_holds_until_its_writer_dies(bucket):
    path = f"{bucket.name}/lock"
    holder = (
        "import socket; socket.gethostname = lambda: 'elsewhere'\n"
        "from vidgraph.store.filesystems import resolve_uri\n"
        "from vidgraph.store.lock import Lease\n"
        "Lease(*resolve_uri(sys.argv[1]), 'OUT', beat_s=0.25); print(flush=True); time.sleep(600)"
    )
    with (
        killed_afterwards(holder, bucket.uri("lock")),
        pytest.raises(vidgraph.VidgraphError, match="Another run is writing to OUT"),
    ):
        Lease(bucket.filesystem, path, "OUT")

    lease = Lease(bucket.filesystem, path, "OUT", beat_s=0.25)

    lease.check()
    lease.release()


def test_keys_in_a_uri_reach_no_log_table_or_saved_config(bucket, tmp_path):
    tracks = write_corpus(tmp_path / "tracks", 1)
    (tracks / "broken.json").write_text("{")
    bucket.upload(tracks, "tracks")
    job = ["run", "--tracks", bucket.uri("tracks"), "-o", bucket.uri("out"), "--models", "none"]

    with tempfile.TemporaryDirectory() as ray_folder:  # Ray's sockets need short paths
        results = [command(*job, RAY_TMPDIR=ray_folder)]
        logs = [path for path in Path(ray_folder).rglob("*") if path.is_file()]
        assert logs
        assert not [path for path in logs if bucket.keys_in(path.read_text("latin-1"))]
    results += [command(*job, "--fps", "2"), command("status", bucket.uri("out"), "--json")]

    assert [result.returncode for result in results] == [1, 2, 0]
    assert not bucket.keys_in(*(result.stdout + result.stderr for result in results))
    copy = bucket.download("out", tmp_path / "copy")
    assert statuses(copy)["broken.json"][0] == "failed"
    saved = [path.read_text("latin-1") for path in copy.rglob("*") if path.is_file()]
    assert not bucket.keys_in(*saved, str(read_tables(copy)), str(read_tables(copy / "_vidgraph")))


@pytest.mark.parametrize("action", ["run", "status"])
def test_a_wrong_key_gets_one_line_that_does_not_repeat_it(bucket, tmp_path, action):
    out = bucket.uri("out", login=f"{bucket.server.username}:{bucket.server.password}0@")
    tracks = ["--tracks", write_corpus(tmp_path, 1), "-o"] if action == "run" else []

    result = command(action, *tracks, out)

    assert result.returncode == 2
    assert result.stderr.count("\n") == 1 and f"s3://{bucket.name}/out" in result.stderr
    assert not bucket.keys_in(result.stderr)
