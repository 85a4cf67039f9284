"""Ray for tests, always behind the guard that keeps it on loopback."""

import logging
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil

from vidgraph.pipeline.session import local_ray, loopback_guard

TESTS = str(Path(__file__).parents[1])


def faulty_ray():
    """Two cores, and workers that break down as `support.faults` says."""
    hook = {"worker_process_setup_hook": "support.faults.install"}
    return local_ray(num_cpus=2, runtime_env=hook | {"env_vars": {"PYTHONPATH": TESTS}})


class Nodes:
    """A cluster of several nodes on this machine."""

    def __init__(self, cluster, home):
        self._cluster, self._home = cluster, home

    @property
    def address(self):
        return self._cluster.address

    def add(self, **resources):
        with mock.patch.dict(os.environ, HOME=self._home, RAY_enable_worker_prestart="0"):
            return self._cluster.add_node(include_dashboard=False, **resources)

    def kill(self, node):
        self._cluster.remove_node(node, allow_graceful=False)


@contextmanager
def ray_cluster(**head_resources):
    """Yields `Nodes` with a head, which this process has joined as a driver."""
    with loopback_guard() as home:
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=True)
        nodes = Nodes(cluster, home)
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        try:
            nodes.add(**head_resources, _system_config=quick)
            ray.init(
                address=cluster.address,
                runtime_env={"env_vars": {"HOME": str(Path.home())}},
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
            yield nodes
        finally:
            ray.shutdown()
            cluster.shutdown()


def descendants(title, pid=None):
    """The processes under this one, or under `pid`, whose command line holds `title`."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if title in " ".join(process.cmdline()):
                found.append(process)
        except psutil.Error:
            continue
    return found
