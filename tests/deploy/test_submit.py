"""`ray up` starts a head over SSH with deploy/cluster.yaml's command, and jobs are sent to it."""

import getpass
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from support.corpus import select, statuses, write_corpus
from support.sandbox import DEPLOY

DASHBOARD = "http://127.0.0.1:8265"


def start_sshd(sandbox, program):
    """Returns the key that logs in. Sessions get a home of their own."""
    folder, home = sandbox.folder, sandbox.folder / "head"
    home.mkdir()
    exports = [f"export {name}={shlex.quote(value)}" for name, value in sandbox.variables.items()]
    (home / ".bashrc").write_text("\n".join([*exports, "cd"]))
    for key in ("host_key", "user_key"):
        sandbox.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "sshd_config").write_text(
        f"""
        ListenAddress 127.0.0.1
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/user_key.pub
        AuthenticationMethods publickey
        StrictModes no
        PidFile none
        SetEnv HOME={home}
        """
    )
    Path("/run/sshd").mkdir(exist_ok=True)  # sshd insists on it
    sandbox.run(program, "-f", folder / "sshd_config")
    return folder / "user_key"


@pytest.fixture(scope="module")
def cluster(sandbox, cluster_yaml, needs):
    sshd = shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")
    needs(sshd and all(map(shutil.which, ("rsync", "curl", "ss"))), "sshd, rsync, curl and ss")
    config = {
        "cluster_name": sandbox.folder.name.replace("_", "-"),
        "auth_mode": cluster_yaml["auth_mode"],
        "provider": {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []},
        "auth": {"ssh_user": getpass.getuser(), "ssh_private_key": str(start_sshd(sandbox, sshd))},
        # `ray stop` ends every Ray process that it can see.
        "head_start_ray_commands": [
            f"{command} --num-cpus=2"
            for command in cluster_yaml["head_start_ray_commands"]
            if command.startswith("ray start")
        ],
        "worker_start_ray_commands": [],
    }
    path = sandbox.folder / "cluster.yaml"
    path.write_text(yaml.safe_dump(config))
    sandbox.run("ray", "up", "--yes", path)
    return path


@pytest.fixture
def tracks(tmp_path):
    return write_corpus(tmp_path / "day 1 & 2", 3)


def assert_ran_on_the_cluster(sandbox, out):
    assert list(statuses(out).values()) == [("done", None)] * 3
    assert select(out, "relations")
    # A job that missed the cluster would have started a Ray of its own.
    assert len(list(sandbox.folder.glob("ray/session_2*"))) == 1


def test_ray_submit_runs_a_job(sandbox, cluster, tracks, tmp_path):
    arguments = ["--tracks", shlex.quote(str(tracks)), "-o", tmp_path / "out"]

    result = sandbox.run("ray", "submit", cluster, DEPLOY / "job.py", "--", *arguments)

    assert "3 done, 0 partial, 0 failed" in result.output
    assert_ran_on_the_cluster(sandbox, tmp_path / "out")


def test_ray_submit_fails_when_the_job_does(sandbox, cluster, tmp_path):
    arguments = [tmp_path / "missing.mp4", "-o", tmp_path / "out"]

    result = sandbox.run("ray", "submit", cluster, DEPLOY / "job.py", "--", *arguments, check=False)

    assert result.status != 0
    assert re.search(r"vidgraph: .*missing\.mp4", result.output)


def test_ray_job_submit_runs_a_job_whose_counters_can_be_scraped(
    sandbox, cluster, tracks, tmp_path
):
    job = ["vidgraph", "run", "--tracks", tracks, "-o", tmp_path / "out"]

    result = sandbox.run("ray", "job", "submit", "--address", DASHBOARD, "--", *job)

    assert "3 done, 0 partial, 0 failed" in result.output
    assert_ran_on_the_cluster(sandbox, tmp_path / "out")
    scrape = 'curl -s -H "Authorization: Bearer $RAY_AUTH_TOKEN" http://127.0.0.1:8080/metrics'
    metrics = sandbox.wait_for("ray_vidgraph_videos_total", "sh", "-c", scrape)
    page = (DEPLOY.parent / "docs" / "cluster.md").read_text()
    documented = set(re.findall(r"ray_vidgraph_\w+", page))
    assert len(documented) == 4 and documented <= set(re.findall(r"\w+(?=\{)", metrics))


def test_the_dashboard_is_on_loopback_and_wants_the_token(sandbox, cluster):
    listening = sandbox.run("ss", "--listening", "--tcp", "--numeric", "sport = 8265").output
    assert re.findall(r"(\S+):8265", listening) == ["127.0.0.1"]

    assert "401 Unauthorized" in sandbox.run("curl", "-si", f"{DASHBOARD}/api/jobs/").output
