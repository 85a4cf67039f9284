"""What a Ray cluster has, and asking it for more."""

import math

import ray

from vidgraph.pipeline.placement import Node

_VIDEOS_PER_GPU = 20
_VIDEOS_PER_CORE = 4
_LARGEST_REQUEST = 1000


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
    """Tasks are pinned to nodes that exist, so the autoscaler has to be told of the backlog."""

    def __init__(self) -> None:
        self._requested: list[dict[str, int]] = []

    def is_adding_nodes(self) -> bool:
        from ray.autoscaler.v2.sdk import get_cluster_status

        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        return bool(status.pending_nodes or status.pending_launches)

    def request(self, resource: str, videos_left: int) -> None:
        videos_each = _VIDEOS_PER_GPU if resource == "GPU" else _VIDEOS_PER_CORE
        count = min(math.ceil(videos_left / videos_each), _LARGEST_REQUEST)
        if (bundles := [{resource: 1}] * count) != self._requested:
            from ray.autoscaler.sdk import request_resources

            request_resources(bundles=bundles)
            self._requested = bundles
