"""`run`, `demo` and `status` as separate processes, each with the Ray that it starts."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support.corpus import file_stamps, read_tables, select, write_corpus, write_tracks
from typer.testing import CliRunner

from vidgraph.cli.main import app
from vidgraph.schemas.errors import UsageError, VidgraphError
from vidgraph.store.snapshot import Snapshot

COMMAND = (sys.executable, "-m", "vidgraph")


def vidgraph(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def python(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def committed(out):
    try:
        return Snapshot.open(out).dataset("videos").count_rows()
    except UsageError:
        return 0


def start_and_wait_for_a_commit(arguments, out):
    before = committed(out)
    job = subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    while committed(out) == before:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.02)
    return job


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_job_survives_a_kill_and_ctrl_c_and_stays_on_loopback(tmp_path):
    tracks, out = write_corpus(tmp_path / "tracks", 1500, frames=12), tmp_path / "out"
    (tmp_path / "eager.yaml").write_text("models: none\njob: {commit_s: 0.01, cpus: 1}")
    arguments = ("run", "--tracks", tracks, "-c", tmp_path / "eager.yaml", "-o")

    job = start_and_wait_for_a_commit([*arguments, out], out)
    job.send_signal(signal.SIGSTOP)
    family = psutil.Process(job.pid).children(recursive=True)
    ends = [
        address.ip
        for process in (psutil.Process(job.pid), *family)
        if not is_gone(process)
        for connection in process.net_connections()
        for address in (connection.laddr, connection.raddr)
        if address
    ]
    assert len(ends) > 5
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ends)
    assert json.loads(vidgraph("status", out, "--json").stdout)["state"] == "running"
    second = vidgraph(*arguments, out)
    assert second.returncode == 2 and "Another run is writing" in second.stderr
    job.kill()
    job.wait()
    deadline = time.monotonic() + 30
    while not all(map(is_gone, family)):
        assert time.monotonic() < deadline, [p.cmdline() for p in family if not is_gone(p)]
        time.sleep(0.1)
    assert "interrupted" in vidgraph("status", out).stdout

    job = start_and_wait_for_a_commit([*arguments, out], out)
    os.killpg(job.pid, signal.SIGINT)
    said = job.communicate()[1]
    assert job.returncode == 130 and "Finished videos are kept" in said and "Traceback" not in said
    assert 0 < committed(out) < 1500

    assert vidgraph(*arguments, out).returncode == 0
    assert vidgraph(*arguments, tmp_path / "unbroken").returncode == 0
    assert read_tables(out) == read_tables(tmp_path / "unbroken")


def test_exit_status_summary_and_a_rerun_that_loads_nothing(tmp_path):
    tracks, out = write_corpus(tmp_path / "tracks", 2), tmp_path / "my out"
    (tracks / "bad\x1b[2J.json").write_text("[")
    arguments = ["run", "--tracks", str(tracks), "--models", "none", "-o", str(out)]

    done = vidgraph(*arguments)

    assert done.returncode == 1
    assert "3 videos" in done.stdout and "2 done, 0 partial, 1 failed" in done.stdout
    assert f"vidgraph query '{out}'" in done.stdout
    assert "0/3 videos" in done.stderr and "\x1b" not in done.stderr
    status = json.loads(vidgraph("status", out, "--json").stdout)
    assert (status["state"], status["done"], status["failed"]) == ("finished", 2, 1)
    assert status["problems"][0]["error"] and status["stage_seconds"]["read"] > 0

    before = file_stamps(out)
    said = python(
        "import sys; from vidgraph.cli.main import app\n"
        "app(sys.argv[1:], standalone_mode=False)\n"
        "app(['status', sys.argv[-1]], standalone_mode=False)\n"
        "assert not {'ray', 'torch'} & sys.modules.keys()",
        *arguments,
    )
    assert "Nothing to do" in said and file_stamps(out) == before


def test_the_api_runs_twice_after_ray_was_imported_and_leaves_no_trace(tmp_path):
    python(
        """
import os, signal, sys, psutil, ray, vidgraph
environment = dict(os.environ)
def check_loopback(progress):
    if ray.is_initialized():
        assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"
for name in "ab":
    out = f"{sys.argv[2]}/{name}"
    assert vidgraph.run(None, out, tracks=sys.argv[1], models="none", progress=check_loopback).ok
assert not ray.is_initialized() and "torch" not in sys.modules
assert {name for name in os.environ.keys() - environment.keys() if "AUTH" in name} == set()
assert os.environ["HOME"] == environment["HOME"]
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
""",
        write_corpus(tmp_path / "tracks", 1),
        tmp_path,
    )


def test_help_imports_no_heavy_library():
    python(
        "import sys; from vidgraph.cli.main import app\n"
        "app(['run', '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'pyarrow', 'ray', 'torch'} & sys.modules.keys()"
    )


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("run -o out", "Give at least one video"),
        ("run absent.mp4 -o out", "'absent.mp4' does not exist"),
        ("run tracks -o out", "Found no video in tracks"),
        ("run tracks/a.json -o out", "Give track files with --tracks"),
        ("run https://example.invalid/a.mp4 -o out", "use a local path, s3:// or gs://"),
        ("run --tracks absent -o out", "--tracks absent does not exist"),
        ("run --tracks tracks -o tracks", "not a vidgraph output"),
        ("run --tracks tracks -o tracks/a.json", "is a file"),
        ("run --tracks tracks -o tracks/a.json/out", "Cannot write to"),
        ("run --tracks tracks -o out --features visual", "visual needs pixels"),
        ("run --tracks tracks -o out --features language", "needs --word-vectors"),
        ("run --tracks tracks -o out --features moton", "Did you mean 'motion'"),
        ("run --tracks tracks -o out --address 127.0.0.1", "HOST:PORT"),
        ("status tracks", "has no vidgraph.json"),
    ],
)
def test_a_wrong_call_is_refused_in_one_line(arguments, message, tmp_path, monkeypatch):
    write_tracks(tmp_path / "tracks" / "a.json")
    monkeypatch.chdir(tmp_path)

    error = CliRunner().invoke(app, arguments.split()).exception

    assert isinstance(error, VidgraphError) and message in str(error) and "\n" not in str(error)
    assert os.listdir("tracks") == ["a.json"]  # noqa: PTH208


def test_the_demo_prints_relations_and_writes_a_report(tmp_path):
    done = vidgraph("demo", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    out = tmp_path / "vidgraph-demo"
    assert "person #" in done.stdout and (out / "report" / "index.html").as_uri() in done.stdout
    assert (out / "report" / "index.html").is_file()
    for table in ("tracks", "proposals", "relations", "frame_relations", "features/visual"):
        assert select(out, table, "video_id"), table
