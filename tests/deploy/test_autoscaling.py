"""Ray's autoscaler on deploy/cluster.yaml's node types, with processes in place of machines."""

import json

import pytest
from support.corpus import statuses, write_corpus

from vidgraph.pipeline.ceiling import Ceiling

HEAD_ID = "f" * 51 + "00000"  # what the provider calls its head
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
MOST_GPU_WORKERS = 2


@pytest.fixture(scope="module")
def cluster(sandbox, cluster_yaml):
    def node_type(name, most):
        shipped = cluster_yaml["available_node_types"][name]
        small = {key: min(count, 1) for key, count in shipped["resources"].items()}
        resources = small | {"object_store_memory": 100 << 20}
        return shipped | {"node_config": {}, "resources": resources, "max_workers": most}

    config = cluster_yaml | {
        "provider": {
            "type": "external",
            "module": PROVIDER,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type("head", 0),
            "cpu": node_type("cpu", 1),
            "gpu": node_type("gpu", MOST_GPU_WORKERS),
        },
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
        "worker_setup_commands": [],
    }
    path = sandbox.folder / "cluster.json"
    path.write_text(json.dumps(config))
    variables = {
        "RAY_FAKE_CLUSTER": 1,
        "RAY_enable_autoscaler_v2": 1,  # as `ray up` and KubeRay do
        "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": 1,
    }
    sandbox.run(
        *("env", *(f"{name}={value}" for name, value in variables.items())),
        *("ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false"),
        f"--autoscaling-config={path}",
    )


def workers(sandbox):
    script = "import json, ray; ray.init('auto'); print(json.dumps(ray.cluster_resources()))"
    resources = json.loads(sandbox.run("python", "-c", script).output.splitlines()[-1])
    gpus = resources.get("GPU", 0)
    return {"gpu": gpus, "cpu": resources.get("CPU", 0) - gpus}


def run(sandbox, tmp_path, videos, *flags):
    tracks = write_corpus(tmp_path / "tracks", videos, frames=12, objects=2)
    job = ["vidgraph", "run", "--address", "auto", "--tracks", tracks, "-o", tmp_path / "out"]
    return sandbox.run(*job, *flags, check=False)


def test_a_job_that_wants_more_cores_than_allowed_adds_no_gpu_worker(sandbox, cluster, tmp_path):
    result = run(sandbox, tmp_path, 12, "--models", "none")

    assert result.status == 0, result.output
    assert len(statuses(tmp_path / "out")) == 12
    assert workers(sandbox) == {"cpu": 1, "gpu": 0}


def test_a_job_that_could_use_more_gpus_than_allowed_adds_one_from_zero(sandbox, cluster, tmp_path):
    """Ray adds nothing for a request that it cannot meet in full."""
    result = run(sandbox, tmp_path, 100, "--device", "cuda")

    assert "The cluster has no GPU for this job. Waiting" in result.output
    # On a machine without a real GPU, the job gets as far as loading the model on the new worker.
    assert result.status == 0 or "declares a GPU, but PyTorch cannot use" in result.output
    assert workers(sandbox)["gpu"] >= 1


def test_a_large_backlog_grows_the_cluster_to_its_limit(sandbox, cluster):
    script = f"""if True:
        import ray, time
        from vidgraph.pipeline.cluster import Autoscaler
        ray.init("auto")
        autoscaler, deadline = Autoscaler(), time.monotonic() + 120
        while ray.cluster_resources().get("GPU", 0) < {MOST_GPU_WORKERS}:
            assert time.monotonic() < deadline
            autoscaler.request("GPU", videos_left=100_000)
            time.sleep(0.2)
    """

    sandbox.run("python", "-c", script)

    assert workers(sandbox)["gpu"] == MOST_GPU_WORKERS


def test_the_search_settles_on_every_limit_in_a_few_steps():
    for limit in range(1001):
        ceiling = Ceiling()
        for _ in range(16):
            if (count := ceiling.limit(1000)) > limit:
                ceiling.refuse(count)
            else:
                ceiling.granted = count

        # With nothing to be had, it keeps asking for one, so that `ray status` shows the demand.
        assert ceiling.limit(1000) == max(limit, 1) and not ceiling.is_narrowing
        assert ceiling.limit(0) == 0
