"""What can be checked of deploy/ without a cloud, Kubernetes or Docker."""

import re
import shlex
from importlib.metadata import version

import pytest
import typer
import yaml
from support.sandbox import DEPLOY

from vidgraph.cli.main import app
from vidgraph.models.detr.source import DEFAULT_WEIGHTS

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def ray_job():
    return yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]


@pytest.fixture(scope="module")
def launched(cluster_yaml):
    """With Ray's defaults for AWS filled in, as `ray up` sees it."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(cluster_yaml)


def test_the_cluster_yaml_fits_rays_schema(launched):
    from ray.autoscaler._private.util import validate_config

    validate_config(launched)
    with pytest.raises(Exception, match="'max_wrokers' was unexpected"):
        validate_config(launched | {"max_wrokers": 1})


def test_none_of_rays_default_commands_is_left_in_force(launched):
    assert launched["head_setup_commands"] == launched["worker_setup_commands"] == []
    assert "0.0.0.0" not in str(launched)


def test_workers_scale_from_zero_and_the_head_takes_no_tasks(launched, ray_job):
    types = launched["available_node_types"]
    assert types["head"]["resources"] == {"CPU": 0}
    assert "InstanceMarketOptions" not in types["head"]["node_config"]
    assert types["gpu"]["min_workers"] == types["cpu"]["min_workers"] == 0
    assert types["gpu"]["max_workers"] + types["cpu"]["max_workers"] == launched["max_workers"]

    cluster = ray_job["rayClusterSpec"]
    assert cluster["enableInTreeAutoscaling"]
    assert cluster["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"
    assert [group["minReplicas"] for group in cluster["workerGroupSpecs"]] == [0, 0]


def test_the_ray_jobs_entrypoint_is_a_valid_call_that_asks_for_gpus(ray_job):
    program, name, *arguments = shlex.split(ray_job["entrypoint"])

    call = typer.main.get_command(app).commands[name].make_context(name, arguments)

    assert (program, name, call.params["device"]) == ("vidgraph", "run", "cuda")


def test_the_files_agree_on_versions(ray_job):
    assert f"ARG RAY_VERSION={ray_job['rayClusterSpec']['rayVersion']}\n" in DOCKERFILE
    for name in ("cluster.yaml", "rayjob.yaml", "Dockerfile"):
        tags = re.findall(r"REGISTRY/vidgraph:(\S+)", (DEPLOY / name).read_text())
        assert tags == [version("vidgraph")]


def test_the_image_is_built_from_the_checkout_with_the_default_weights():
    copies = [line.split()[2:-1] for line in DOCKERFILE.splitlines() if line.startswith("COPY")]
    assert copies and all((DEPLOY.parent / name).exists() for names in copies for name in names)
    assert f"hf download {DEFAULT_WEIGHTS} " in DOCKERFILE
