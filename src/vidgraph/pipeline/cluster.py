"""What a Ray cluster has, and asking it for more."""

import math
import time
from typing import Any

import ray

from vidgraph.pipeline.ceiling import Ceiling
from vidgraph.pipeline.placement import Node

_VIDEOS_PER_GPU = 20
_VIDEOS_PER_CORE = 4
_LARGEST_REQUEST = 1000
_CEILING_LASTS_S = 1800  # people raise max_workers during a long job
_STATUS_TIMEOUT_S = 30
# Once the CPU workers are at their limit, Ray would rent GPU workers for their cores.
_NOT_A_GPU_WORKER = {"vidgraph-worker": "!gpu"}


def live_nodes(most_cpus: float = math.inf) -> list[Node]:
    return [
        Node(
            node["NodeID"],
            min(node["Resources"].get("CPU", 0), most_cpus),
            int(node["Resources"].get("GPU", 0)),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def is_alive(node_id: str) -> bool:
    return any(node.node_id == node_id for node in live_nodes())


class Autoscaler:
    """Tasks are pinned to nodes that exist, so the autoscaler has to be told of the backlog.

    It adds nothing for a request that it cannot meet in full, and does not publish its limits.
    """

    def __init__(self) -> None:
        self._resource, self._count = "", 0
        self._asked_at_version = 0
        self._ceiling = Ceiling()
        self._ceiling_expires = 0.0

    def is_adding_nodes(self) -> bool:
        state = _cluster_status().autoscaling_state
        is_launching = bool(state.pending_instances or state.pending_instance_requests)
        return is_launching or self._ceiling.is_narrowing

    def request(self, resource: str, videos_left: int) -> None:
        if resource != self._resource or time.monotonic() > self._ceiling_expires:
            self._ceiling = Ceiling()
            self._ceiling_expires = time.monotonic() + _CEILING_LASTS_S
        elif videos_left and self._count > self._ceiling.granted:
            self._read_answer()
        videos_each = _VIDEOS_PER_GPU if resource == "GPU" else _VIDEOS_PER_CORE
        count = self._ceiling.limit(min(math.ceil(videos_left / videos_each), _LARGEST_REQUEST))
        if count != self._count or (count and resource != self._resource):
            from ray.autoscaler.sdk import request_resources

            selectors = [_NOT_A_GPU_WORKER] * count if resource == "CPU" else None
            request_resources(bundles=[{resource: 1}] * count, bundle_label_selectors=selectors)
            state = _cluster_status().cluster_resource_state
            self._asked_at_version = state.cluster_resource_state_version
        self._resource, self._count = resource, count

    def _read_answer(self) -> None:
        state = _cluster_status().autoscaling_state
        refusals = [
            requests.count
            for constraint in state.infeasible_cluster_resource_constraints
            for requests in constraint.resource_requests
            if self._resource in requests.request.resources_bundle
        ]
        if refusals:
            self._ceiling.refuse(min(refusals))
        elif state.last_seen_cluster_resource_state_version > self._asked_at_version:
            self._ceiling.granted = self._count


def _cluster_status() -> Any:
    """Ray's own `get_cluster_status` leaves out which requests were refused."""
    from ray.core.generated import autoscaler_pb2
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=_STATUS_TIMEOUT_S)
    return autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]
