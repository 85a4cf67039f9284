"""Ray for tests, always behind the guard that keeps it on loopback."""

import logging
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil

from vidgraph.pipeline.session import local_ray, loopback_guard

TESTS = str(Path(__file__).parents[1])


def _hooked(hook):
    """A runtime environment in which each worker first calls that function of `support.faults`."""
    variables = {"PYTHONPATH": TESTS, "HOME": str(Path.home())}
    setup = {"worker_process_setup_hook": f"support.faults.{hook}"} if hook else {}
    return setup | {"env_vars": variables}


def faulty_ray():
    """Two cores, and workers that break down as `support.faults` says."""
    return local_ray(num_cpus=2, runtime_env=_hooked("break_down_by_name"))


class Nodes:
    """A cluster of several nodes on this machine."""

    def __init__(self, cluster, home):
        self._cluster, self._home = cluster, home

    @property
    def address(self):
        return self._cluster.address

    @property
    def head(self):
        return self._cluster.head_node

    def add(self, **resources):
        with mock.patch.dict(os.environ, HOME=self._home, RAY_enable_worker_prestart="0"):
            return self._cluster.add_node(include_dashboard=False, **resources)

    def kill(self, node):
        self._cluster.remove_node(node, allow_graceful=False)


@contextmanager
def ray_cluster(hook=None, **head_resources):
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
                runtime_env=_hooked(hook),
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
